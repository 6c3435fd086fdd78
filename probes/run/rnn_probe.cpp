// Predicts cuDNN's refusal of a backward through an RNN that ran in eval mode.
#include <algorithm>

#include "engine/autograd/node.h"
#include "probes/run/probe.h"

namespace culprit::probes {
namespace {

using namespace engine;

class RnnProbe : public Probe {
 public:
  explicit RnnProbe(Ledger& ledger) : ledger_(ledger) {}

  void on_cudnn_rnn(Object& layer, const Tensor& output) override {
    auto& rnn = dynamic_cast<Module&>(layer);
    if (rnn.training) return;
    std::erase_if(forwards_, [](const EvalForward& forward) { return forward.node.expired(); });
    forwards_.push_back({gradient_edge(output).node, std::static_pointer_cast<Module>(rnn.shared_from_this()),
                         context().site, rnn.mode_set_at.value_or(rnn.created_at)});
  }

  void on_backward(std::span<const Tensor> /*roots*/, std::span<Node* const> order) override {
    for (const EvalForward& forward : forwards_) {
      if (std::ranges::find(order, forward.node.lock().get()) == order.end()) continue;
      report(forward);
      throw Stop();
    }
  }

 private:
  struct EvalForward {
    std::weak_ptr<Node> node;
    std::shared_ptr<Module> rnn;
    engine::Site site, eval_call;
  };

  void report(const EvalForward& forward) {
    Incident incident{"eval-rnn-backward", ledger_.site(forward.eval_call), ledger_.surfacing(forward.site)};
    incident.cause.op = "eval";
    const std::string_view intent = intent_of(forward);
    if (!intent.empty()) incident.evidence["intent"] = intent;
    if (intent == "late-train") incident.chain.push_back(ledger_.site(*forward.rnn->mode_set_at));
    incident.evidence["eval_intended"] = intent == "intended";
    incident.evidence["predicted"] = context().backend->is_host();
    ledger_.add(std::move(incident));
  }

  std::string_view intent_of(const EvalForward& forward) const {
    Module& model = model_around(*forward.rnn);
    if (!is_trained(model)) return "intended";
    if (forward.rnn->training) return "late-train";
    if (model.training) return "freeze";
    return forward.eval_call.when.phase != forward.site.when.phase ? "forgotten" : "";
  }

  Module& model_around(Module& rnn) const {
    const std::string& path = rnn.path.text();
    const Value* root = ledger_.run.interpreter().find(path.substr(0, path.find('.')));
    return root != nullptr && root->object<Module>() != nullptr ? *root->object<Module>() : rnn;
  }

  bool is_trained(Module& model) const {
    return std::ranges::any_of(model.named_parameters(), [&](const auto& named) {
      return named.second.requires_grad() && ledger_.run.inventory().optimizer_of(named.second) != nullptr;
    });
  }

  Ledger& ledger_;
  std::vector<EvalForward> forwards_;
};

}  // namespace

std::unique_ptr<Probe> make_rnn_probe(Ledger& ledger) { return std::make_unique<RnnProbe>(ledger); }

}  // namespace culprit::probes
