// A write in place to a leaf that needs a gradient.
#include "probes/core/rule.h"

namespace culprit::probes::leaf_inplace {
namespace {

struct Evidence {
  std::string tensor;
  bool view = false, in_forward = false;

  void fields(auto&& field) {
    field("tensor", tensor, "The leaf's name");
    field("view", view, "It was written through a view");
    field("in_forward", in_forward, "A model writes values that need a gradient, so this is no update");
  }
  Severity severity() const { return Severity::Error; }
};

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const LeafWritten& event) {
    if (!first_time(event.site)) return;
    const Write* leaf = history.at(event.leaf);
    const bool in_model = event.site.model != nullptr || (leaf != nullptr && leaf->site.model != nullptr);
    report({event.site, event.site},
           Evidence{host.tensor_name(event.storage), event.through_view, in_model && event.writes_graph});
  }
};

Wording explain(const Fault<Evidence>& fault) {
  const std::string leaf = first_of({quoted_tensor(fault.evidence.tensor), "a leaf tensor"});
  Wording wording{
      .message = fmt::format("{} writes in place to {}{}, which requires a gradient", quoted_op(fault.cause),
                             fault.evidence.view ? "a view of " : "", leaf),
      .cause_label = "written while gradients are recorded"};
  if (fault.evidence.in_forward) {
    wording.advise(
        "write to a clone() of the leaf, so that the layers behind the new values get their gradient",
        {change::WriteOutOfPlace{.of_leaf = true}});
    return wording;
  }
  wording.advise("if gradients should flow through it, make a new tensor, or write to a clone()",
                 {change::WriteOutOfPlace{.of_leaf = true}});
  wording.advise("if this is an update or an initial value, put it under `with torch.no_grad():`",
                 {change::WriteWithoutGradients{}});
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("leaf-inplace");

}  // namespace culprit::probes::leaf_inplace
