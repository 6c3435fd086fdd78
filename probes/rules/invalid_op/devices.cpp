#include "probes/rules/invalid_op/devices.h"

namespace culprit::probes::invalid_op {
namespace {

using Operand = OpRefused::Operand;

/// The work is taken to be meant for an accelerator, and of several for that of the weights.
const Operand* find_leader(std::span<const Operand> operands) {
  const Operand* leader = nullptr;
  for (const Operand& operand : operands) {
    if (operand.device != "cpu" && (leader == nullptr || (operand.is_parameter && !leader->is_parameter)))
      leader = &operand;
  }
  return leader;
}

/// A single number may stay on the CPU.
bool strays_from(const Operand& leader, const Operand& operand) {
  return operand.device != leader.device && !(operand.device == "cpu" && operand.shape.empty());
}

/// Follows values back through the CPU's ops, to where they began or came over from a device.
const Write* first_on_host(const History& history, const Write* write) {
  while (write->change != Change::Loaded && !write->site.has(kConstructing)) {
    const Write* source = write->is_in_place() ? history.at(write->previous) : history.source_of(*write);
    if (source == nullptr || !source->is_on_host || source->change == Change::Found) break;
    // A copy that is taken of a model's tensors is the program's own.
    if (source->site.has(kConstructing) && write->site.model == nullptr) break;
    write = source;
  }
  return write;
}

/// A copy of these values on a device, which nothing has read.
const Write* unused_copy(const History& history, const Write& original) {
  const auto reads = [&](const Write& reader, const Write& read) {
    return std::ranges::count(history.sources_of(reader), read.id) != 0;
  };
  const Write* copy = history.last_before(history.now(), [&](const Write& write) {
    return write.has(kCasts) && !write.is_on_host && reads(write, original);
  });
  const bool is_unused = copy != nullptr && history.first_since(copy->id, [&](const Write& write) {
    return reads(write, *copy);
  }) == nullptr;
  return is_unused ? copy : nullptr;
}

bool came_from_device(const History& history, const Write& write) {
  const Write* source = history.source_of(write);
  return source != nullptr && !source->is_on_host;
}

/// For a parameter or a buffer.
Stray trace_state(Host& host, const History& history, Handle storage, const Write* last, Path& path,
                  Evidence& evidence) {
  evidence.tensor = host.tensor_name(storage);
  if (last != nullptr && last->change != Change::Found) {
    path.cause = last->site;
    if (came_from_device(history, *last)) return Stray::Moved;
    if (last->site.builds_in_forward()) return Stray::BuiltInForward;
  }
  const std::optional<ModuleState> owner = host.module(host.owner_of(evidence.tensor));
  if (owner && owner->built_at) path.cause = *owner->built_at;
  return is_in_plain_container(evidence.tensor) ? Stray::Unregistered
         : owner                                ? Stray::Parameter
                                                : Stray::Leaf;
}

Stray trace_values(Host& host, const History& history, const OpRefused& event, const Write& last, Path& path,
                   Evidence& evidence) {
  const Write& first = *first_on_host(history, &last);
  if (host.owner_of(host.tensor_name(first.storage)) != nullptr)
    return trace_state(host, history, first.storage, &first, path, evidence);
  if (came_from_device(history, first)) {
    path.cause = first.site;
    return Stray::Moved;
  }
  if (const Write* copy = unused_copy(history, last);
      copy != nullptr && std::ranges::count(event.operands, copy->id, &Operand::write) == 0) {
    path.cause = copy->site;
    return Stray::CopyDropped;
  }
  if (first.change == Change::Found) return Stray::Unknown;
  path.cause = first.site;
  return first.change == Change::Loaded  ? Stray::Batch
         : first.site.has(kConstructing) ? Stray::Attribute
                                         : Stray::Made;
}

/// The place of the stray among the op's first two inputs, unless the op writes to it.
std::optional<std::size_t> argument_of(const OpRefused& event, const Operand& stray) {
  const std::size_t place = &stray - event.operands.data();
  if (event.site.op == nullptr || event.site.op->has(kJoins | kStacks)) return std::nullopt;
  if (place == 0 && event.site.op->name.ends_with('_')) return std::nullopt;
  return place < (event.site.op->has(kLooksUp) ? 1 : 2) ? std::optional(place) : std::nullopt;
}

struct Explanation {
  Stray stray;
  const char* cause_label;  ///< With {} for its device.
  const char* advice;
  bool may_move = false;  ///< A copy on the right device would serve the op.
  const char* note = "";
};

constexpr const char* kLeftUntrained = "moving it by hand would end the error, and leave it untrained";

constexpr Explanation kExplanations[] = {
    {Stray::Parameter, "built here, on {}",
     "call .to(device) on the model once all its layers are in it, and before making the optimizer"},
    {Stray::Unregistered, "built here, and kept in a plain container",
     "keep it in an nn.ModuleList, ModuleDict or ParameterList: .to() and parameters() do not look into a "
     "list "
     "or a dict",
     false, kLeftUntrained},
    {Stray::BuiltInForward, "built here, in every call",
     "build it in __init__, where .to() and the optimizer will find it", false, kLeftUntrained},
    {Stray::Leaf, "made here, on {}",
     "make it with device=, since .to() would give a copy that no optimizer can train"},
    {Stray::Attribute, "made here, on {}",
     "in a module, keep it with register_buffer(), since .to() moves only parameters and buffers; elsewhere, "
     "move it yourself"},
    {Stray::Batch, "the batch is on {}", "move every tensor of the batch, as with x = x.to(device)", true},
    {Stray::Made, "made here, on {}",
     "make it on the device, with device=x.device or from tensors that are there", true},
    {Stray::Moved, "moved to {} here", "move it back after this, or move only a copy", true},
    {Stray::CopyDropped, "this copy is never used",
     "use the result, as in x = x.to(device): .to() moves a module, but only copies a tensor"},
    {Stray::OptimizerState, "",
     "move the model before the optimizer steps or loads its state, which stays where the parameters were"},
    {Stray::Unknown, "", "move it with .to(device)", true,
     "the trail breaks here: what put it there was not seen"},
};

}  // namespace

bool trace_stray(Host& host, const History& history, const OpRefused& event, Path& path, Evidence& evidence) {
  // Indices and lengths may be on the CPU, so operands that differ do not prove it.
  if (!says(event.reason, "device", "cpu", "CPU", "GPU", "torch.cuda.")) return false;
  if (says(event.reason, "'lengths' argument") && event.operands.size() > 1 &&
      event.operands[1].device != "cpu") {
    std::tie(evidence.stray, evidence.device, evidence.wanted_device) =
        std::tuple(Stray::Lengths, event.operands[1].device, "cpu");
    return true;
  }
  const Operand* leader = find_leader(event.operands);
  const auto stray = std::ranges::find_if(event.operands, [&](const Operand& operand) {
    return leader != nullptr && strays_from(*leader, operand);
  });
  if (stray == event.operands.end()) return false;
  std::tie(evidence.device, evidence.wanted_device) = std::pair(stray->device, leader->device);
  const Write* last = history.at(stray->write);
  if (stray->is_parameter) {
    evidence.stray = trace_state(host, history, stray->storage, last, path, evidence);
  } else if (event.site.has(kOptimizer)) {
    evidence.stray = Stray::OptimizerState;
  } else {
    evidence.stray = last != nullptr && last->is_on_host
                         ? trace_values(host, history, event, *last, path, evidence)
                         : Stray::Unknown;
    // What is made within a call, as in a Sequential, or read there from a module, is no argument of it.
    const bool is_given =
        !event.site.has_only_callers_line() || (last != nullptr && last->site.model == nullptr);
    if (is_given && evidence.tensor.empty()) evidence.argument = argument_of(event, *stray);
  }
  if (path.cause.place() == nullptr) path.cause = event.site;
  return true;
}

Wording explain_stray(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  const std::string &here = evidence.device, &there = evidence.wanted_device;
  const std::string subject = first_of({phrase("`{}`", evidence.tensor), "a tensor"});
  Wording wording{.message = fmt::format("{} is given {} on {}, and the others on {}", actor(symptom),
                                         subject, here, there),
                  .symptom_label = "the devices differ here",
                  .identity = symptom.op};
  if (evidence.stray == Stray::Lengths) {
    wording.message =
        fmt::format("{} needs the lengths on the CPU, and they are on {}", actor(symptom), here);
    wording.symptom_label = "refused here";
    wording.advise("keep the lengths on the CPU when the rest of the batch is moved",
                   {change::WrapOperand{"move {} to the CPU", change::At::Symptom, 1, "{}.cpu()"}});
    return wording;
  }
  const Explanation& explanation = *std::ranges::find(kExplanations, *evidence.stray, &Explanation::stray);
  if (!same_stretch(cause, symptom))
    wording.cause_label = fmt::format(fmt::runtime(explanation.cause_label), here);
  wording.note(explanation.note);
  wording.advise(explanation.advice);
  if (explanation.may_move && evidence.argument)
    wording.advise("", {change::MoveToDevice{static_cast<std::size_t>(*evidence.argument)}});
  return wording;
}

}  // namespace culprit::probes::invalid_op
