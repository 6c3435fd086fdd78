// Remembers where each tensor lost its gradient, in case backward() is called on it.
#include "engine/autograd/node.h"
#include "engine/ops/op.h"
#include "engine/values/containers.h"
#include "probes/run/probe.h"

namespace culprit::probes {
namespace {

using namespace engine;
using Cut = std::shared_ptr<const GraphCut>;

class CutProbe : public Probe {
 public:
  explicit CutProbe(Ledger& ledger) : ledger_(ledger) {}

  void before_tick() override { last_number_cut_.reset(); }

  void on_op(const Op& op, std::span<const Value> arguments, const Value& result) override {
    static const Symbol item("item"), tensor("tensor"), as_tensor("as_tensor");
    if (context().op_depth > 1 || (result.is_tensor() && result.tensor().requires_grad())) return;
    Cut cut = cut_by(op, arguments);
    // A Python number carries no history, so take a tensor made of one to come from the latest.
    if (op.name == item && cut) last_number_cut_ = cut;
    if (!cut && (op.name == tensor || op.name == as_tensor)) cut = last_number_cut_;
    if (!cut) return;
    for_each_tensor(result, [&](const Tensor& made) {
      if (!made.requires_grad()) made->cut = cut;
    });
  }

  void on_backward(std::span<const Tensor> roots, std::span<Node* const> /*order*/) override {
    constexpr const char* kKinds[] = {"op", "detach", "no-grad", "frozen"};
    for (const Tensor& root : roots) {
      if (root.requires_grad()) continue;
      const Cut& cut = root->cut;
      Incident incident{"no-grad-path", ledger_.site(cut ? cut->site : root.buffer().written_at),
                        ledger_.here()};
      incident.evidence["cut"] = cut ? kKinds[static_cast<int>(cut->kind)] : "none";
      ledger_.add(std::move(incident));
      throw Stop();
    }
  }

 private:
  static Cut cut_by(const Op& op, std::span<const Value> arguments) {
    static const Symbol freeze("requires_grad_"), detach("detach"), detach_in_place("detach_"), data("data");
    const auto cut_here = [](GraphCut::Kind kind) {
      return std::make_shared<GraphCut>(GraphCut{kind, context().site});
    };
    if (op.name == freeze) return cut_here(GraphCut::Kind::Frozen);
    if (op.name == detach_in_place) return cut_here(GraphCut::Kind::Detach);
    // These take only a shape from their operand.
    if (op.name.text().ends_with("_like") || op.name.text().starts_with("new_")) return nullptr;

    bool loses_gradient = false;
    Cut inherited;
    for (const Value& argument : arguments) {
      for_each_tensor(argument, [&](const Tensor& operand) {
        loses_gradient |= operand.requires_grad();
        if (!inherited) inherited = operand->cut;
      });
    }
    if (!loses_gradient) return inherited;
    if (op.name == detach || op.name == data) return cut_here(GraphCut::Kind::Detach);
    if (context().modes.grad) return cut_here(GraphCut::Kind::NotDifferentiable);
    return std::make_shared<GraphCut>(GraphCut{
        GraphCut::Kind::NoGrad, {.where = context().modes.grad_set_at, .when = context().site.when}});
  }

  Ledger& ledger_;
  Cut last_number_cut_;
};

}  // namespace

std::unique_ptr<Probe> make_cut_probe(Ledger& ledger) { return std::make_unique<CutProbe>(ledger); }

}  // namespace culprit::probes
