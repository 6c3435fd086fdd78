// A write to a tensor that backward still needs, whether or not PyTorch notices.
#include "probes/core/rule.h"

namespace culprit::probes::inplace_conflict {
namespace {

enum class Writer : std::uint8_t { Op, Optimizer, DdpBroadcast, FusedOptimizer, Data, Unknown };
constexpr Names names_of(Writer /*writer*/) {
  return {"op", "optimizer", "ddp-broadcast", "fused-optimizer", "data", "unknown"};
}

struct Evidence {
  std::string tensor;
  std::optional<Shape> shape;
  std::optional<std::int64_t> saved_version, current_version;
  Writer writer = Writer::Op;
  bool carried = false, silent = false;
  std::optional<bool> only_graph, hooked;

  void fields(auto&& field) {
    field("tensor", tensor, "The saved tensor's name");
    field("shape", shape, "Its shape");
    field("saved_version", saved_version, "Its version when it was saved");
    field("current_version", current_version, "Its version when backward needed it");
    field("writer", writer, "What wrote it; `data` is a write through `.data`");
    field("carried", carried, "It was saved in an earlier step");
    field("silent", silent, "PyTorch raises nothing");
    field("only_graph", only_graph,
          "The op that saved it has not run since, and so can learn only from that step");
    field("hooked", hooked, "No op saved it: a module's backward hook holds it");
  }
  /// A write through `.data` is an old way of saying that it is meant.
  Severity severity() const { return writer == Writer::Data ? Severity::Warning : Severity::Error; }
};

Writer writer_in(const SavedTensorChanged& event) {
  if (!event.writer) return Writer::Unknown;
  if (event.by_fused_kernel) return Writer::FusedOptimizer;
  if (event.saved_version == event.current_version) return Writer::Data;
  if (event.writer->pass == Pass::Update) return Writer::Optimizer;
  return event.writer->has(kDdp) ? Writer::DdpBroadcast : Writer::Op;
}

/// Each cell of a notebook has a tick of its own, though its forward and its backward() are one step.
bool is_of_earlier_step(const CallSite& site, const CallSite& now) {
  return site.tick < now.tick &&
         std::tie(site.phase, site.epoch, site.step) != std::tie(now.phase, now.epoch, now.step);
}

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const SavedTensorChanged& event) {
    const bool silent = event.saved_version == event.current_version;
    Path path{event.writer.value_or(event.saver), event.saver.at_time_of(event.backward)};
    if (!first_time(path.cause, silent)) return;
    const bool carried =
        is_of_earlier_step(event.saver, event.backward) && path.cause.tick < event.backward.tick;
    if (carried && event.bridge)
      path.chain.push_back({*event.bridge, "this carries the earlier step's graph along"});
    if (silent) path.chain.push_back({event.backward, "this backward() reads the changed values"});
    Evidence evidence{host.tensor_name(event.storage),
                      event.shape,
                      event.saved_version,
                      event.current_version,
                      writer_in(event),
                      carried,
                      silent};
    if (carried) evidence.only_graph = !history.has_run_again(event.saver);
    report(path, evidence);
  }

  void on(const HookedTensorWritten& event) {
    const Path path{event.hook.value_or(event.site).at_time_of(event.site), event.site};
    if (first_time(path.cause)) report(path, Evidence{.hooked = true});
  }
};

bool is_optimizer(Writer writer) { return writer == Writer::Optimizer || writer == Writer::FusedOptimizer; }

std::string writer_text(const Fault<Evidence>& fault) {
  switch (fault.evidence.writer) {
    case Writer::DdpBroadcast: return "DDP's buffer broadcast";
    case Writer::Optimizer: return "the optimizer's step";
    case Writer::FusedOptimizer: return "a fused optimizer's step";
    case Writer::Data: return "a write through .data";
    case Writer::Unknown: return "a write that culprit did not see";
    case Writer::Op: break;
  }
  if (fault.cause.op.ends_with("__")) return "an indexed write" + phrase(" in {}", fault.cause.module);
  return "in-place " + actor(fault.cause, "code");
}

std::string write_label(const Evidence& evidence) {
  std::string label = "overwritten here";
  if (evidence.writer == Writer::Unknown) label = "overwritten at some time after this";
  if (evidence.writer == Writer::DdpBroadcast) label = "this call rewrites every buffer";
  if (is_optimizer(evidence.writer)) label = "the parameters are updated here";
  if (evidence.saved_version == evidence.current_version) return label;
  return label + phrase(" (version {} -> {})", evidence.saved_version, evidence.current_version);
}

std::string advice_for_op(const Fault<Evidence>& fault) {
  const Op& op = op_at(fault.cause);
  if (op.has(kCopies | kOverwrites)) {
    return "move the write after backward(), or give " + quoted_op(fault.symptom, "the earlier op") +
           " a clone(); detach() is not a copy";
  }
  if (op.has(kHasInplaceFlag)) return "use the form that makes a new tensor (inplace=False)";
  if (op.has(kLooksUp)) return "max_norm rewrites the table: give the earlier op a clone() of it";
  return "make a new tensor" + phrase(" with `{}`", op.stem) + ", in place of this write" +
         (op.has(kAdds | kMultiplies | kDivides) ? ", as `x = x + y` does for `x += y`" : "");
}

void advise(const Fault<Evidence>& fault, Wording& wording) {
  const Evidence& evidence = fault.evidence;
  if (evidence.only_graph == true) {
    wording.advise("run the forward that made it again after each step(), and drop retain_graph=True; " +
                       first_of({fault.symptom.module, "that part"}) + " learns only through this graph",
                   {change::DetachCarriedState{.may_detach = false}});
  } else if (evidence.carried) {
    wording.advise(
        "detach what is carried from step to step, as in `state = state.detach()`, and drop "
        "retain_graph=True",
        {change::DetachCarriedState{}});
  } else if (evidence.writer == Writer::DdpBroadcast) {
    wording.advise(
        "pass broadcast_buffers=False, or run both batches through one call",
        {change::SetArgumentOfAll{"pass broadcast_buffers=False; each rank then keeps its own statistics",
                                  {"DistributedDataParallel"},
                                  {"broadcast_buffers", "forward_sync_buffers"},
                                  "False"}});
  } else if (is_optimizer(evidence.writer)) {
    wording.advise(
        "call every backward() that needs these weights before this step(), or run the forward again after "
        "it",
        {change::DetachBetweenRounds{change::At::Cause}, change::ReorderStep{}});
  } else if (evidence.writer == Writer::Data) {
    wording.advise("move the write after backward(), or write to a clone()",
                   {change::SaveCopy{evidence.tensor}, change::MoveAfterBackward{}});
  } else if (same_stretch(fault.cause, fault.symptom) && fault.cause.module != fault.symptom.module) {
    // Both are inside one call, as of a Sequential, where no copy can come between them.
    wording.advise(advice_for_op(fault), {change::WriteOutOfPlace{.of_leaf = false}});
  } else {
    wording.advise(advice_for_op(fault), {change::WriteOutOfPlace{.of_leaf = false},
                                          change::SaveCopy{evidence.tensor}, change::MoveAfterBackward{}});
  }
}

Wording explain_hook(const Fault<Evidence>& fault) {
  Wording wording{
      .message =
          "in-place " + actor(fault.symptom, "code") + " writes to a tensor that a backward hook holds",
      .cause_label = same_stretch(fault.cause, fault.symptom) ? "" : "the hook is registered here",
      .symptom_label = "written in place"};
  wording.note(
      "a full backward hook turns its module's inputs and outputs into views that may not be written");
  wording.advise(op_at(fault.symptom).has(kHasInplaceFlag)
                     ? "use the form that makes a new tensor (inplace=False)"
                     : "make a new tensor in place of this write, as `x = x + y` does for `x += y`",
                 {change::WriteOutOfPlace{.of_leaf = false, .at = change::At::Symptom}});
  wording.advise("or hook the tensor and not the module: call output.register_hook() in a forward hook");
  return wording;
}

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  if (evidence.hooked == true) return explain_hook(fault);
  const std::string tensor =
      first_of({quoted_tensor(evidence.tensor), phrase("the tensor that {} saved,", quoted_op(symptom, "")),
                "a saved tensor"});
  Wording wording{
      .message = fmt::format("{} overwrote {} before backward read it", writer_text(fault), tensor),
      .cause_label = write_label(evidence),
      .symptom_label = "saved here" + phrase(" by {}", actor(symptom, "")) + " for its gradient"};
  if (evidence.carried) {
    wording.note(
        "the tensor was saved in an earlier step, and something carried that step's graph into this one");
  }
  wording.note(evidence.silent
                   ? "PyTorch does not notice this write: it raises nothing, and computes the gradient from "
                     "the new values"
                   : "PyTorch raises \"modified by an inplace operation\" only later, in backward()");
  advise(fault, wording);
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("inplace-conflict");

}  // namespace culprit::probes::inplace_conflict
