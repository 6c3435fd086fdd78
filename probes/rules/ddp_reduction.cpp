// DistributedDataParallel gets no gradient for a parameter, or two, and so cannot finish its reduction.
#include "probes/core/rule.h"

namespace culprit::probes::ddp_reduction {
namespace {

constexpr std::size_t kMostNamed = 64;

enum class Failure : std::uint8_t { Unfinished, ReadyTwice };
constexpr Names names_of(Failure /*failure*/) { return {"unfinished", "ready-twice"}; }

struct Evidence {
  std::optional<Failure> failure;
  std::vector<std::string> parameters;
  bool located = false, used = false, finds_unused = false;

  void fields(auto&& field) {
    field("failure", failure, "Whether some parameters got no gradient, or one got two");
    field("parameters", parameters, "Their names");
    field("located", located,
          "The cause is the branch or the checkpoint behind it, and not just the wrapper");
    field("used", used, "The forward used the first of them, but its result did not reach the loss");
    field("finds_unused", finds_unused, "The wrapper has `find_unused_parameters` or `static_graph`");
  }
  Severity severity() const { return Severity::Error; }
};

class Listener : public Detector {
 public:
  using Detector::Detector;

  /// A second backward() may yet bring what is missing. If none does, the job may hang before DDP can raise.
  void on(const ReductionFailed& event) {
    const CallSite cause = event.behind.value_or(event.wrapped_at).at_time_of(event.backward);
    if (!first_time(cause, event.has_raised ? 1 : 0)) return;
    const Evidence evidence{
        event.is_ready_twice ? Failure::ReadyTwice : Failure::Unfinished,
        parameter_names(event.parameters.first(std::min(event.parameters.size(), kMostNamed))),
        event.behind.has_value(), event.were_used, event.finds_unused};
    Path path{cause, event.backward};
    if (event.behind)
      path.chain.push_back({event.wrapped_at, "this expects one gradient for each parameter"});

    host.take({event.has_raised ? Verdict::Standing::Certain : Verdict::Standing::RemoteOrigin, "unreduced",
               [&] { return incident(path, write_evidence(evidence)); }});
  }
};

Wording explain_twice(const Evidence& evidence) {
  Wording wording{.message = first_of({listing(evidence.parameters), "a parameter"}) +
                             " gets a second gradient before DistributedDataParallel has reduced the first",
                  .symptom_label = "it is marked ready twice"};
  if (evidence.located) {
    wording.cause_label = "a reentrant checkpoint runs a backward of its own for each use";
    wording.advise("pass use_reentrant=False to the checkpoint", {change::NonReentrant{}});
    wording.advise("if every step has the same graph, pass static_graph=True to the wrapper");
  } else {
    wording.cause_label = "this expects one gradient for each parameter";
    wording.advise(
        "use the parameter only inside the wrapper's forward, and call backward() once on the sum of the "
        "losses",
        {change::SumLosses{}});
  }
  return wording;
}

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  if (evidence.failure == Failure::ReadyTwice) return explain_twice(evidence);
  const bool is_one = evidence.parameters.size() == 1;
  Wording wording{.message = fmt::format(
                      "{} {} no gradient, so DistributedDataParallel cannot finish its reduction",
                      first_of({listing(evidence.parameters), "some parameters"}), is_one ? "gets" : "get"),
                  .cause_label = evidence.located ? "in this step, this goes the other way"
                                                  : "this expects a gradient for each parameter",
                  .symptom_label = "this does not reach them all"};
  wording.note(
      "PyTorch says \"Expected to have finished reduction\" in the next step, and other ranks wait "
      "meanwhile");
  if (evidence.used) {
    wording.advise("keep every output of the model in the loss, if need be as `0 * output.sum()`",
                   {change::KeepInLoss{}});
  } else if (!evidence.located) {
    wording.advise(
        "if the layer is meant to learn, use it in forward(); if not, remove or freeze it before wrapping");
  }
  if (!evidence.finds_unused) {
    const std::string advice =
        "pass find_unused_parameters=True to the wrapper, which costs a walk of the graph in each step";
    wording.advise(advice, {change::SetArgumentOfAll{
                               advice, {"DistributedDataParallel"}, {"find_unused_parameters"}, "True"}});
  }
  if (evidence.finds_unused && !evidence.used)
    wording.advise("static_graph=True needs the same parameters in every step");
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("ddp-reduction");

}  // namespace culprit::probes::ddp_reduction
