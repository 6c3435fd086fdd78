#include "probes/rules/invalid_op/devices.h"

namespace culprit::probes::invalid_op {
namespace {

using Operand = OpRefused::Operand;

/// Indices and lengths may be on the CPU, so operands that differ do not prove it.
bool says_device(const std::string& reason) {
  return std::ranges::any_of(std::array{"device", "cpu", "CPU", "GPU", "torch.cuda."},
                             [&](const char* words) { return says(reason, words); });
}

/// The work is taken to be meant for an accelerator, and of several for that of the weights.
const Operand* find_stray(std::span<const Operand> operands, std::string& wanted) {
  const Operand* leader = nullptr;
  for (const Operand& operand : operands) {
    if (operand.device != "cpu" && (leader == nullptr || (operand.is_parameter && !leader->is_parameter)))
      leader = &operand;
  }
  if (leader == nullptr) return nullptr;
  wanted = leader->device;
  // A single number may stay on the CPU.
  const auto stray = std::ranges::find_if(operands, [&](const Operand& operand) {
    return operand.device != wanted && !(operand.device == "cpu" && operand.shape.empty());
  });
  return stray != operands.end() ? &*stray : nullptr;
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
    if (last->site.has(kConstructing) && last->site.model != nullptr) return Stray::BuiltInForward;
  }
  const std::optional<ModuleState> owner = host.module(host.owner_of(evidence.tensor));
  if (owner && owner->built_at) path.cause = *owner->built_at;
  return says(evidence.tensor, "[") ? Stray::Unregistered : owner ? Stray::Parameter : Stray::Leaf;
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
  if (event.site.op->has(kLooksUp)) return place == 1 ? std::optional(0) : std::nullopt;
  return place < 2 ? std::optional(place) : std::nullopt;
}

}  // namespace

bool trace_stray(Host& host, const History& history, const OpRefused& event, Path& path, Evidence& evidence) {
  if (!says_device(event.reason)) return false;
  if (says(event.reason, "'lengths' argument") && event.operands.size() > 1 &&
      event.operands[1].device != "cpu") {
    std::tie(evidence.stray, evidence.device, evidence.wanted_device) =
        std::tuple(Stray::Lengths, event.operands[1].device, "cpu");
    return true;
  }
  std::string wanted;
  const Operand* stray = find_stray(event.operands, wanted);
  if (stray == nullptr) return false;
  std::tie(evidence.device, evidence.wanted_device) = std::pair(stray->device, wanted);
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
    const bool is_given = event.site.module == nullptr || event.site.line != event.site.entry ||
                          (last != nullptr && last->site.model == nullptr);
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
  const auto advise = [&](const std::string& label, const std::string& advice) {
    if (!same_stretch(fault.cause, fault.symptom)) wording.cause_label = label;
    wording.advise(advice);
  };
  const auto advise_with_move = [&](const std::string& label, const std::string& advice) {
    advise(label, advice);
    if (fault.evidence.argument)
      wording.advise("", {change::MoveToDevice{static_cast<std::size_t>(*fault.evidence.argument)}});
  };
  switch (*evidence.stray) {
    case Stray::Parameter:
      advise("built here, on " + here,
             "call .to(device) on the model once all its layers are in it, and before making the optimizer");
      break;
    case Stray::Unregistered:
      advise("built here, and kept in a plain container",
             "keep it in an nn.ModuleList, ModuleDict or ParameterList: .to() and parameters() do not look "
             "into a list or a dict");
      wording.note("moving it by hand would end the error, and leave it untrained");
      break;
    case Stray::BuiltInForward:
      advise("built here, in every call", "build it in __init__, where .to() and the optimizer will find it");
      wording.note("moving it by hand would end the error, and leave it untrained");
      break;
    case Stray::Leaf:
      advise("made here, on " + here,
             "make it with device=, since .to() would give a copy that no optimizer can train");
      break;
    case Stray::Attribute:
      advise("made here, on " + here,
             "in a module, keep it with register_buffer(), since .to() moves only parameters and buffers; "
             "elsewhere, move it yourself");
      break;
    case Stray::Batch:
      advise_with_move("the batch is on " + here, "move every tensor of the batch, as with x = x.to(device)");
      break;
    case Stray::Made:
      advise_with_move("made here, on " + here,
                       "make it on the device, with device=x.device or from tensors that are there");
      break;
    case Stray::Moved:
      advise_with_move("moved to " + here + " here", "move it back after this, or move only a copy");
      break;
    case Stray::CopyDropped:
      advise("this copy is never used",
             "use the result, as in x = x.to(device): .to() moves a module, but only copies a tensor");
      break;
    case Stray::OptimizerState:
      advise("",
             "move the model before the optimizer steps or loads its state, which stays where the parameters "
             "were");
      break;
    case Stray::Lengths:
      wording.message =
          fmt::format("{} needs the lengths on the CPU, and they are on {}", actor(symptom), here);
      wording.symptom_label = "refused here";
      wording.advise("keep the lengths on the CPU when the rest of the batch is moved",
                     {change::WrapOperand{"move {} to the CPU", change::At::Symptom, 1, "{}.cpu()"}});
      break;
    case Stray::Unknown:
      wording.note("the trail breaks here: what put it there was not seen");
      advise_with_move("", "move it with .to(device)");
      break;
  }
  return wording;
}

}  // namespace culprit::probes::invalid_op
