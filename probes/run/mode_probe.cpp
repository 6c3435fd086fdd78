// Notices dropout and batch norm running in train mode in a phase without gradients.
#include "engine/ops/op.h"
#include "probes/run/phases.h"
#include "probes/run/probe.h"

namespace culprit::probes {
namespace {

using namespace engine;

class ModeProbe : public Probe {
 public:
  explicit ModeProbe(Ledger& ledger) : ledger_(ledger) {
    const Config& config = ledger.run.config();
    for (const PhaseConfig& phase : config.phases) watched_.push_back(!trains(config, phase));
  }

  void on_op(const Op& op, std::span<const Value> arguments, const Value& /*result*/) override {
    if (!is_watching()) return;
    const auto is_set = [&](Symbol parameter) {
      const auto index = op.function.signature().index_of(parameter);
      return index && (arguments[*index].is_tensor() || arguments[*index].truth());
    };
    const std::string& name = op.name.text();
    if (name.find("dropout") != std::string::npos && is_set("p") && (is_set("training") || is_set("train"))) {
      report("dropout");
    } else if (name == "batch_norm" && is_set("training") && is_set("running_mean")) {
      report("batch norm");
    }
  }

  /// Attention and stacked RNNs hold their dropout as a number.
  void on_module(Module& module, const Value& /*output*/) override {
    if (!is_watching() || !module.training || module.constructor_parameters.empty()) return;
    const Value* rate = module.find("dropout");
    const Value* layers = module.find("num_layers");
    const bool has_a_gap = layers == nullptr || layers->integer() > 1;
    if (rate != nullptr && rate->is_number() && rate->number() > 0 && has_a_gap) report("dropout");
  }

 private:
  bool is_watching() const { return !context().modes.grad && watched_[context().site.when.phase]; }

  void report(const char* layer_type) {
    const Moment& now = context().site.when;
    watched_[now.phase] = false;
    // The phase is to blame, and its name is the line that tells a reader which one that is.
    const Config& config = ledger_.run.config();
    Location phase = locate(config, config.phases[now.phase].where.pointer + "/name");
    phase.pointer = config.phases[now.phase].where.pointer;
    const Site cause = ledger_.site({.where = &phase, .when = now});
    ledger_.add({"eval-in-train-mode", cause, ledger_.here(), {}, {{"layer_type", layer_type}}});
  }

  Ledger& ledger_;
  std::vector<bool> watched_;  ///< By phase.
};

}  // namespace

std::unique_ptr<Probe> make_mode_probe(Ledger& ledger) { return std::make_unique<ModeProbe>(ledger); }

}  // namespace culprit::probes
