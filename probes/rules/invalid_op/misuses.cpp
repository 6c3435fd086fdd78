#include "probes/rules/invalid_op/misuses.h"

namespace culprit::probes::invalid_op {
namespace {

enum class Blame : std::uint8_t { Call, Operand, ListedLayer };

struct Misuse {
  const char *words, *message, *advice;
  Blame blame = Blame::Call;
  const char* cause_label = "";
};

constexpr Misuse kMisuses[] = {
    {"Boolean value of Tensor", "a tensor is asked whether it is true, and does not have exactly one value",
     "if a loss's class is called here, make the loss first, as in `nn.MSELoss()(output, target)`; otherwise "
     "use "
     ".any(), .all(), `is not None` or torch.maximum"},
    {"optimize a non-leaf Tensor", "an optimizer is given a tensor that is computed from another",
     "compute the first values, and only then wrap them in nn.Parameter or call requires_grad_()",
     Blame::Operand, "this gives a result, which is no leaf"},
    {"support the deepcopy protocol", "a tensor that has a graph cannot be copied by deepcopy",
     "keep a detach() of it on the module, or copy the state_dict() in place of the model", Blame::Operand,
     "it is computed here, and kept"},
    {"got an empty parameter list", "an optimizer is given no parameters",
     "keep layers in an nn.ModuleList and weights in an nn.Parameter, call parameters() anew for each "
     "optimizer, and check that no filter leaves all of them out",
     Blame::ListedLayer, "a plain container hides this from parameters()"},
    {"not have been used in the graph",
     "a gradient is asked for a tensor that the result is not computed from",
     "ask for the very tensor that the model was given, and slice its gradient afterwards; allow_unused "
     "would "
     "only give None"},
    {"Length of all samples has to be greater than 0",
     "a sequence of this batch is empty, so it cannot be packed",
     "leave empty samples out of the data set, or give each at least one token"},
};

const Misuse* misuse_in(std::string_view reason) {
  const auto* found =
      std::ranges::find_if(kMisuses, [&](const Misuse& each) { return says(reason, each.words); });
  return found != std::end(kMisuses) ? found : nullptr;
}

}  // namespace

bool trace_misuse(Host& host, const History& history, const OpRefused& event, Path& path,
                  Evidence& evidence) {
  const Misuse* misuse = misuse_in(event.reason);
  if (misuse == nullptr) return false;
  const Write* cause = nullptr;
  if (misuse->blame == Blame::Operand && !event.operands.empty()) cause = history.at(event.operands[0].write);
  if (misuse->blame == Blame::ListedLayer) {
    cause =
        history.last_before(history.now(), [](const Write& write) { return write.site.has(kConstructing); });
    const std::string name = cause != nullptr ? host.tensor_name(cause->storage) : "";
    if (!is_in_plain_container(name)) return true;
    evidence.tensor = name;
  }
  if (cause != nullptr && cause->change != Change::Found && cause->site.line != nullptr)
    path.cause = cause->site;
  return true;
}

std::optional<Wording> explain_misuse(const Fault<Evidence>& fault) {
  const Misuse* misuse = misuse_in(fault.evidence.reason);
  if (misuse == nullptr) return std::nullopt;
  Wording wording{.message = misuse->message,
                  .cause_label = same_stretch(fault.cause, fault.symptom) ? "" : misuse->cause_label,
                  .symptom_label = "refused here",
                  .identity = fault.symptom.op};
  wording.advise(misuse->advice);
  if (!fault.evidence.tensor.empty()) wording.remedies.back().changes = {change::RegisterLayers{}};
  return wording;
}

}  // namespace culprit::probes::invalid_op
