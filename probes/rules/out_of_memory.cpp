// An allocation has failed. The cause is whatever holds the memory.
#include "probes/core/cuts.h"
#include "probes/core/leaks.h"
#include "probes/core/rule.h"

namespace culprit::probes::out_of_memory {
namespace {

struct Usage {
  std::int64_t parameters = 0, gradients = 0, optimizer_state = 0, activations = 0, leaked = 0, other = 0;

  void fields(auto&& field) {
    field("parameters", parameters, "With buffers");
    field("gradients", gradients, "Of the parameters");
    field("optimizer_state", optimizer_state, "Such as Adam's moments");
    field("activations", activations, "Results that needed a gradient, and so are saved for backward");
    field("leaked", leaked, "What the holder keeps from earlier steps or batches");
    field("other", other, "Data, and results without a graph");
  }
  std::int64_t weights() const { return parameters + gradients + optimizer_state; }
  std::int64_t total() const { return weights() + activations + leaked + other; }
  bool has_leak() const { return 4 * leaked >= total(); }

  void count_as_leaked(const Allocation& tensor) {
    (tensor.had_graph ? activations : other) -= tensor.bytes;
    leaked += tensor.bytes;
  }
};

struct Line {
  Site site;
  std::int64_t bytes = 0, tensors = 0;

  void fields(auto&& field) {
    field("site", site, "The op that made them");
    field("bytes", bytes, "What they take");
    field("tensors", tensors, "How many are alive");
  }
};

struct Evidence : LeakEvidence {
  std::optional<std::int64_t> requested;
  bool on_device = false;
  std::optional<Usage> usage;
  std::vector<Line> lines;

  void fields(auto&& field) {
    field("requested", requested, "The bytes that could not be had");
    field("on_device", on_device, "It was a device's memory, and not the host's");
    field("usage", usage, "The bytes of the live tensors there, by what they are for");
    field("lines", lines, "The lines whose results take most, largest first");
    LeakEvidence::fields(field);
  }
  Severity severity() const { return Severity::Error; }
};

/// A line with fewer live results than this has no leak.
constexpr std::int64_t kFewestKept = 4;
constexpr std::size_t kLinesShown = 4;

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const AllocationFailed& event) {
    if (!first_time(event.site)) return;
    const std::map<Handle, Pile> by_line = piles_of(event.live);
    std::vector<const Pile*> piles;
    piles.reserve(by_line.size());
    for (const auto& [line, pile] : by_line) piles.push_back(&pile);
    std::ranges::stable_sort(piles, std::greater(), &Pile::bytes);

    Evidence evidence{{}, event.bytes, event.on_device, usage_of(event.live)};
    Path path{event.site, event.site};
    const bool is_too_large = event.bytes > 2 * evidence.usage->total();
    if (const std::optional<CallSite> leak =
            is_too_large ? std::nullopt : find_leak(event, piles, evidence)) {
      path.cause = leak->at_time_of(event.site);
    } else if (!piles.empty() && piles[0]->bytes > event.bytes &&
               2 * piles[0]->bytes > evidence.usage->total()) {
      path.cause = piles[0]->site.at_time_of(event.site);
    }
    for (const Pile* pile : std::span(piles).first(std::min(piles.size(), kLinesShown))) {
      if (20 * pile->bytes >= evidence.usage->total())
        evidence.lines.push_back(
            {host.describe(pile->site.at_time_of(event.site)), pile->bytes, std::ssize(pile->tensors)});
    }
    report(path, evidence);
  }

 private:
  static Usage usage_of(std::span<const Allocation> live) {
    Usage usage;
    for (const Allocation& each : live) {
      switch (each.role) {
        case Allocation::Role::Parameter: usage.parameters += each.bytes; break;
        case Allocation::Role::Gradient: usage.gradients += each.bytes; break;
        case Allocation::Role::OptimizerState: usage.optimizer_state += each.bytes; break;
        case Allocation::Role::Other: (each.had_graph ? usage.activations : usage.other) += each.bytes; break;
      }
    }
    return usage;
  }

  /// The results of a comprehension have no variable yet, so they show only in being freed by the error.
  bool was_kept_by_collection(const std::vector<const Pile*>& piles, Evidence& evidence) const {
    const std::map<WriteId, const Write*> detaches = detaches_since(history, 0);
    Usage usage = *evidence.usage;
    std::int64_t bytes_with_graph = 0;
    for (const Pile* pile : piles) {
      for (const Allocation* each : pile->tensors) {
        if (!each->is_unwound) continue;
        usage.count_as_leaked(*each);
        if (each->had_graph && !detaches.contains(each->write)) bytes_with_graph += each->bytes;
      }
    }
    if (!usage.has_leak()) return false;
    evidence.usage = usage;
    evidence.holds = 2 * bytes_with_graph > usage.leaked ? Holding::Graphs : Holding::Tensors;
    return true;
  }

  /// Moves what has leaked to its own heading, and gives the line that keeps it.
  std::optional<CallSite> find_leak(const AllocationFailed& event, std::vector<const Pile*> piles,
                                    Evidence& evidence) {
    std::erase_if(piles, [](const Pile* pile) { return std::ssize(pile->tensors) < kFewestKept; });
    if (piles.empty()) return std::nullopt;
    if (event.collecting_at && was_kept_by_collection(piles, evidence)) return event.collecting_at;
    const GraphChain chain = longest_chain(history, 0, Links::AlsoWithinSteps);
    const std::optional<Keeper> keeper = keeper_of(host, piles);
    const bool has_graphs = keeper && keeper->container.holds_graphs;
    const std::optional<std::string> running =
        !has_graphs && chain.links >= kFewestKept ? holder_of(host, chain, event.live) : std::nullopt;
    const bool is_chain = running.has_value();
    if (!keeper && !is_chain) return std::nullopt;

    Usage usage = *evidence.usage;
    const std::int64_t kept = is_chain ? chain.links : std::ssize(keeper->pile->tensors);
    for (const Pile* pile : piles) {
      // A graph keeps some results of each line that ran for it.
      const bool is_kept =
          is_chain || has_graphs ? 2 * std::ssize(pile->tensors) >= kept : pile == keeper->pile;
      if (!is_kept) continue;
      for (const Allocation* each : pile->tensors) usage.count_as_leaked(*each);
    }
    if (!usage.has_leak()) return std::nullopt;
    evidence.usage = usage;
    evidence.holds = is_chain ? Holding::GraphChain : has_graphs ? Holding::Graphs : Holding::Tensors;
    evidence.holder = is_chain ? *running : keeper->container.name;
    return is_chain ? chain.site
                    : host.filled_at(evidence.holder, keeper->pile->site).value_or(keeper->pile->site);
  }
};

std::string summary_of(const Usage& usage) {
  std::vector<std::pair<std::int64_t, const char*>> shares{{usage.leaked, "leaked"},
                                                           {usage.activations, "of saved activations"},
                                                           {usage.parameters, "of parameters"},
                                                           {usage.gradients, "of gradients"},
                                                           {usage.optimizer_state, "of optimizer state"},
                                                           {usage.other, "of other tensors"}};
  std::ranges::stable_sort(shares, std::greater(), [](const auto& share) { return share.first; });
  std::vector<std::string> parts;
  for (const auto& [bytes, what] : shares) {
    if (bytes > 0) parts.push_back(bytes_text(bytes) + " " + what);
  }
  return phrase("live tensors take {}: {}", bytes_text(usage.total()), listing(parts, parts.size()));
}

void advise_on_usage(const Evidence& evidence, Wording& wording) {
  const Usage usage = evidence.usage.value_or(Usage());
  if (evidence.requested > usage.total()) {
    wording.advise(
        "this one result is larger than all the others: check its operands for an outsized "
        "sample or a broadcast that is not meant, or compute it in pieces");
  } else if (2 * usage.weights() > usage.total()) {
    wording.advise(
        "the model itself takes most, so a smaller batch will not do: train fewer of its parameters, use "
        "an optimizer with less state, or shard it");
  } else if (2 * usage.activations > usage.total()) {
    wording.advise("if no backward() follows, run this under torch.no_grad()");
    wording.advise(
        "otherwise use a smaller batch and accumulate gradients, or checkpoint the largest blocks");
  } else {
    wording.advise("use a smaller batch, and keep on the device only the data of the step");
  }
}

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  const std::string request = first_of({phrase("{} more", bytes_text(evidence.requested)), "memory"});
  Wording wording{
      .message = fmt::format("{} is out of memory", evidence.on_device ? "the device" : "the host"),
      .cause_label = evidence.holds                 ? "they are kept here"
                     : same_stretch(cause, symptom) ? "this needs " + request
                                                    : "the results of this take most of the memory",
      .symptom_label = "this needs " + request};
  wording.message += evidence.holds ? ": " + evidence.text("an unfinished collection")
                                    : phrase(" at {}", actor(symptom, ""));
  if (evidence.usage) wording.note(summary_of(*evidence.usage));
  for (const Line& line : evidence.lines) {
    if (line.site.line == 0) continue;
    wording.related.push_back(
        labelled(line.site, fmt::format("{} in {} live result{} of {}", bytes_text(line.bytes), line.tensors,
                                        line.tensors == 1 ? "" : "s", quoted_op(line.site, "this"))));
  }
  if (!evidence.holds) {
    advise_on_usage(evidence, wording);
    return wording;
  }
  evidence.advise(wording);
  if (evidence.holds != Holding::Tensors)
    wording.advise("run an evaluation under torch.no_grad(); in training, call backward() for each batch");
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("out-of-memory");

}  // namespace culprit::probes::out_of_memory
