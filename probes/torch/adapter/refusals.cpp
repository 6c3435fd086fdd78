#include "refusals.h"

#include "history.h"
#include "incident.h"

namespace culprit::adapter::refusals {
namespace {

struct Refusal {
  Site cause, symptom;
  const char* rule = nullptr;  ///< Null for an op, where only the exception's text tells.
  std::optional<Site> first_backward;
  const char* cut = nullptr;
  std::vector<std::vector<std::int64_t>> shapes;
  std::vector<at::ScalarType> dtypes;
  StorageId written = nullptr;
};

auto& last_refusal = *new std::optional<Refusal>;

bool says(const std::string& message, const char* words) { return message.find(words) != std::string::npos; }

Refusal reuse_of(const Forward& node, const std::vector<at::Tensor>& roots) {
  Refusal refusal{graph::joint_leading_to(node.node, roots).value_or(graph::backward_site),
                  graph::backward_site, "graph-reuse"};
  if (node.ran_at != nullptr)
    refusal.first_backward = Site{.line = node.ran_at, .step = node.site.step, .pass = Pass::Backward};
  return refusal;
}

Refusal cut_before(const at::Tensor& root) {
  Refusal refusal{graph::backward_site, graph::backward_site, "no-grad-path"};
  const auto cuts = [](const Event& event) { return event.cuts_graph; };
  if (const Event* cut = history::find_ancestor(storage_of(root), history::now(), cuts)) {
    refusal.cause = cut->site;
    refusal.cut = cut->change == Change::Detached ? "detach" : cut->gradients_enabled ? "op" : "no-grad";
  } else if (const Event* made = history::latest(storage_of(root), history::now())) {
    refusal.cause = made->site;
    refusal.cut = made->effect == Effect::Imports ? "detach" : "none";
  }
  return refusal;
}

void add_operands(Incident& incident, const Refusal& refusal, const std::string& message) {
  std::vector<std::string> dtypes;
  for (const at::ScalarType dtype : refusal.dtypes) dtypes.push_back(dtype_name(dtype));
  incident.set("reason", message.substr(0, message.find('\n')));
  if (!dtypes.empty()) incident.set("shapes", refusal.shapes).set("dtypes", dtypes);
}

}  // namespace

void note_failed_call(const Call& call) {
  if (call.op->effect == Effect::Collective || call.op->effect == Effect::Allocates) return;
  Refusal& refusal = last_refusal.emplace(Refusal{call.site, call.site});
  for (const Operand& operand : call.operands) {
    if (operand.is_written && refusal.written == nullptr) refusal.written = storage_of(operand.tensor);
    refusal.shapes.push_back(operand.tensor.sizes().vec());
    refusal.dtypes.push_back(operand.tensor.scalar_type());
  }
}

void note_failed_backward(const std::string& message, const std::vector<at::Tensor>& roots,
                          const Forward* node) {
  last_refusal.reset();
  if (node != nullptr && says(message, "through the graph a second time"))
    last_refusal = reuse_of(*node, roots);
  if (!says(message, "does not require grad and does not have a grad_fn")) return;
  for (const at::Tensor& root : roots) {
    if (is_plain(root) && !root.requires_grad()) last_refusal = cut_before(root);
  }
}

void explain_death(const std::string& message, const Traceback& traceback) {
  if (message.starts_with("Expected more than 1 value per channel")) {  // Raised in Python, before any op.
    Site site = site_in(traceback);
    site.op = op_named("batch_norm");
    last_refusal = Refusal{site, site};
  }
  if (!last_refusal || last_refusal->symptom.line == nullptr) return;
  const Refusal& refusal = *last_refusal;
  const Line& line = *refusal.symptom.line;
  if (std::ranges::count(traceback, std::pair(line.file, line.number)) == 0) return;
  // These come from the machine or from an earlier kernel, whatever op they surface in.
  for (const char* foreign :
       {"CUDA", "cuDNN", "CUBLAS", "out of memory", "allocate memory", "DataLoader worker"}) {
    if (says(message, foreign)) return;
  }

  const bool writes_leaf = says(message, "leaf Variable that requires grad");
  const char* rule = refusal.rule != nullptr ? refusal.rule : writes_leaf ? "leaf-inplace" : "invalid-op";
  Incident incident(rule, refusal.cause, refusal.symptom);
  if (refusal.first_backward) {
    incident.passes(*refusal.first_backward);
    incident.set("carried", refusal.first_backward->step < refusal.symptom.step);
  } else if (refusal.cut != nullptr) {
    incident.set("cut", refusal.cut);
  } else if (writes_leaf) {
    incident.set("view", says(message, "a view of")).set_tensor(refusal.written);
  } else if (refusal.rule == nullptr) {
    add_operands(incident, refusal, message);
  }
  incident.write(key_of(rule, refusal.cause));
}

}  // namespace culprit::adapter::refusals
