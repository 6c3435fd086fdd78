// A write in place to a leaf that needs a gradient.
#include "probes/core/rule.h"

namespace culprit::probes::leaf_inplace {
namespace {

struct Evidence {
  std::string tensor;
  bool view = false;

  void fields(auto&& field) {
    field("tensor", tensor, "The leaf's name");
    field("view", view, "It was written through a view");
  }
  Severity severity() const { return Severity::Error; }
};

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const LeafWritten& event) {
    if (!first_time(event.site)) return;
    report({event.site, event.site}, Evidence{host.tensor_name(event.storage), event.through_view});
  }
};

Wording explain(const Fault<Evidence>& fault) {
  const std::string leaf = first_of({quoted_tensor(fault.evidence.tensor), "a leaf tensor"});
  Wording wording{
      .message = fmt::format("{} writes in place to {}{}, which requires a gradient", quoted_op(fault.cause),
                             fault.evidence.view ? "a view of " : "", leaf),
      .cause_label = "written while gradients are recorded"};
  wording.advise("if gradients should flow through it, make a new tensor, or write to a clone()",
                 {change::WriteOutOfPlace{.of_leaf = true}});
  wording.advise("if this is an update or an initial value, put it under `with torch.no_grad():`",
                 {change::WriteWithoutGradients{}});
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("leaf-inplace");

}  // namespace culprit::probes::leaf_inplace
