// Follows each parameter's gradient to the optimizer: is it applied once, and is it applied at all?
#include <algorithm>
#include <unordered_map>

#include "probes/run/phases.h"
#include "probes/run/probe.h"

namespace culprit::probes {
namespace {

using namespace engine;

class TrainingProbe : public Probe {
 public:
  explicit TrainingProbe(Ledger& ledger) : ledger_(ledger) {}

  void on_accumulate(const Tensor& leaf) override {
    if (leaf->name == Symbol()) return;
    Record& record = records_[leaf.impl().get()];
    record.first_gradient = record.first_gradient.value_or(context().site.when.tick);
    if (!still_holds(record, leaf)) record.applied.reset();
    record.last_backward = context().site;
  }

  void on_update(Optimizer& optimizer, const Tensor& parameter) override {
    stepped_.insert(&optimizer);
    if (parameter->name == Symbol()) return;
    Record& record = records_[parameter.impl().get()];
    if (still_holds(record, parameter) && warned_.insert(&optimizer).second) {
      Incident incident{"missing-zero-grad", ledger_.here(), ledger_.here()};
      if (record.last_backward) incident.cause = ledger_.site(*record.last_backward);
      incident.evidence = {{"tensor", parameter->name.text()}, {"optimizer", optimizer.name.text()}};
      ledger_.add(std::move(incident));
    }
    record.applied = parameter->grad.impl();
  }

  void on_step_skipped(Optimizer& optimizer) override { stepped_.insert(&optimizer); }

  void at_end(bool whole) override {
    const Inventory& inventory = ledger_.run.inventory();
    // Gradients that no optimizer is there for, as in a saliency map, are not meant to be applied.
    if (inventory.optimizers().empty()) return;
    const bool had_every_chance = whole || !calls_method(ledger_.run.config(), "step");
    std::vector<Tensor> untrained;
    inventory.for_each_state([&](const Tensor& tensor) {
      const std::optional<std::int64_t> first_gradient =
          std::exchange(records_[tensor.impl().get()].first_gradient, std::nullopt);
      if (!first_gradient) return;
      const Optimizer* optimizer = inventory.optimizer_of(tensor);
      const bool is_updated =
          tensor.buffer().written_at.when.tick >= *first_gradient || stepped_.contains(optimizer);
      if (!is_updated && (had_every_chance || (optimizer == nullptr && !stepped_.empty())))
        untrained.push_back(tensor);
    });
    if (!untrained.empty()) report_untrained(untrained);
  }

 private:
  struct Record {
    std::optional<std::int64_t> first_gradient;  ///< Its tick.
    std::optional<engine::Site> last_backward;
    std::weak_ptr<TensorImpl> applied;  ///< The `.grad` that an optimizer has used, until it is cleared.
  };

  /// Whether `.grad` still holds what was applied. Clipping and unscaling change it but do not clear it.
  static bool still_holds(const Record& record, const Tensor& parameter) {
    if (!parameter->grad || record.applied.lock() != parameter->grad.impl()) return false;
    const engine::Site& writer = parameter->grad.buffer().written_at;
    const auto mentions = [&](const char* word) { return writer.op.text().find(word) != std::string::npos; };
    return writer.pass == Pass::Backward || mentions("clip") || mentions("clamp") || mentions("scale");
  }

  void report_untrained(const std::vector<Tensor>& parameters) {
    const Inventory& inventory = ledger_.run.inventory();
    const Tensor& first = parameters.front();
    const Optimizer* holder = inventory.optimizer_of(first);
    const Optimizer& optimizer = holder ? *holder : *inventory.optimizers().front();
    Incident incident{"untrained-parameter", ledger_.site(optimizer.created_at),
                      ledger_.site(*records_[first.impl().get()].last_backward)};
    for (const Tensor& parameter : parameters)
      incident.evidence["parameters"].push_back(parameter->name.text());
    incident.evidence["optimizer"] = optimizer.name.text();
    incident.evidence["in_optimizer"] = holder != nullptr;
    ledger_.add(std::move(incident));
  }

  Ledger& ledger_;
  std::unordered_map<const TensorImpl*, Record>
      records_;  ///< Of named parameters, which the inventory keeps alive.
  std::set<const Optimizer*> stepped_, warned_;
};

}  // namespace

std::unique_ptr<Probe> make_training_probe(Ledger& ledger) { return std::make_unique<TrainingProbe>(ledger); }

}  // namespace culprit::probes
