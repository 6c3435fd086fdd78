#include "probes/core/set_up.h"

#include "probes/core/layers.h"

namespace culprit::probes {
namespace {

/// The evidence that bears on a set-up. Rules that have one of these call it the same.
struct Clues {
  std::string origin, dtype, tensor;
  std::optional<double> value, born, lr;
  std::optional<LayerEvidence> layer;

  void fields(auto&& field) {
    field("origin", origin, "");
    field("dtype", dtype, "");
    field("tensor", tensor, "");
    field("value", value, "");
    field("born", born, "");
    field("lr", lr, "");
    field("layer", layer, "");
  }
};

/// Whether the op takes the mean of a loss over its labels, itself or by dividing their sum.
bool averages_labels(const History& history, const CallSite& site) {
  if (!site.op->has(kDivides)) return site.op->has(kClassLoss);
  const Write* quotient = history.last_before(history.now(), [&](const Write& write) {
    return write.op == site.op && write.site.line == site.line && write.site.library == site.library &&
           write.site.pass == Pass::Forward;
  });
  const Write* dividend = quotient != nullptr ? history.source_of(*quotient) : nullptr;
  return dividend != nullptr && dividend->has(kClassLoss);
}

std::optional<Topic> topic_in(const History& history, const CallSite& cause, const Clues& clues) {
  if (clues.origin == "growth") return clues.lr ? std::optional(Topic::Rate) : std::nullopt;
  if (clues.origin != "op" || !clues.born || cause.op == nullptr) return std::nullopt;
  if (std::isnan(*clues.born) && averages_labels(history, cause)) return Topic::IgnoredLabels;
  if (clues.dtype == "float16" && (cause.pass == Pass::Update || cause.op->can_overflow()))
    return Topic::Float16;
  return std::nullopt;
}

bool is_of_a_layer(std::optional<Topic> topic) { return topic && *topic <= Topic::LayerSize; }

struct Candidate {
  SetUp what;
  const char* label;
  bool is_last_resort = false;  ///< It is better only than a line that runs the whole of the training.
};

constexpr Candidate kSettings{SetUp::Settings, "the run is set up here", true};

/// Best first.
std::vector<Candidate> candidates_for(std::optional<Topic> topic, const CallSite& cause) {
  constexpr Candidate kSized{SetUp::Layer, "the layer gets its size here"};
  constexpr Candidate kBuilt{SetUp::Layer, "the model in which that happens is built here", true};
  constexpr Candidate kOptimizer{SetUp::Optimizer, "the optimizer is set up here", true};
  if (topic == Topic::Tokens) return {{SetUp::Tokens, "the token is added here"}, kSized};
  if (is_of_a_layer(topic)) return {kSized};
  if (topic == Topic::IgnoredLabels) return {{SetUp::Data, "the data comes from here", true}};
  if (topic == Topic::Float16) return {{SetUp::Precision, "the weights become float16 here"}, kSettings};
  if (topic == Topic::Rate) return {{SetUp::Schedule, "this raises the rate"}, kOptimizer, kSettings};
  if (topic == Topic::Checkpointing)
    return {{SetUp::Checkpointing, "checkpointing is turned on here"}, kSettings};
  if (topic == Topic::Frozen)
    return {{SetUp::Adapters, "this leaves the adapters frozen"},
            {SetUp::Freezing, "they are frozen here"},
            kBuilt};
  if (cause.has(kFetching)) return {{SetUp::Data, "the data that is being fetched comes from here", true}};
  if (cause.pass == Pass::Update) return {kOptimizer, kSettings};
  return {kBuilt, kSettings};
}

/// The layer that is wrong, or else the one in which the fault surfaced.
Handle module_behind(Host& host, const History& history, const Path& path, std::optional<Topic> topic,
                     const Clues& clues) {
  if (is_of_a_layer(topic) && clues.layer) return host.module_at(clues.layer->module);
  if (path.cause.module != nullptr) return path.cause.module;
  if (path.symptom.module != nullptr) return path.symptom.module;
  if (const Handle owner = host.owner_of(clues.tensor)) return owner;
  const Write* last =
      history.last_before(history.now(), [](const Write& write) { return write.site.model != nullptr; });
  return last != nullptr ? last->site.model : nullptr;
}

/// Only the place changes, so the wording still knows what happened, and when.
void move_cause(Host& host, const CallSite& to, const char* label, Incident& found) {
  const Site place = host.describe(to);
  Site& cause = found.cause;
  std::tie(cause.file, cause.line, cause.column, cause.end_column, cause.source) =
      std::tie(place.file, place.line, place.column, place.end_column, place.source);
  cause.label = label;
}

}  // namespace

void blame_set_up(Host& host, const History& history, const Path& path, Incident& found) {
  const CallSite& cause = path.cause;
  const auto clues = read_evidence<Clues>(found.evidence);
  const std::optional<Topic> topic = path.topic ? path.topic : topic_in(history, cause, clues);
  const bool has_no_line = cause.line == nullptr || !host.driver_of(cause).empty();
  // Freezing is no op, so its line is never the cause that a rule found.
  const bool is_inside = has_no_line || topic == Topic::Frozen || cause.library != nullptr ||
                         (is_of_a_layer(topic) && (cause.has(kDriven) || path.symptom.library != nullptr));

  std::vector<std::string> packages;
  const double number = (topic == Topic::Tokens ? clues.value : clues.lr).value_or(NAN);
  for (const auto& [what, label, is_last_resort] : candidates_for(topic, cause)) {
    if (!is_inside || (is_last_resort && !has_no_line)) continue;
    const std::optional<SetUpCall> call =
        host.set_up(what, module_behind(host, history, path, topic, clues), number);
    if (!call || call->site.line == nullptr || !host.driver_of(call->site).empty()) continue;
    move_cause(host, call->site, label, found);
    packages.push_back(call->package);
    // A trainer's own settings do not reach a rate that the user's optimizer or scheduler gives.
    if (topic == Topic::Rate && what != SetUp::Settings) return;
    if (what == SetUp::Freezing) return;
    break;
  }
  if (!topic) return;

  // How a layer is resized depends on who built it, and not on who runs it.
  if (!is_of_a_layer(topic)) {
    packages.insert(packages.end(), {host.driver_of(cause), host.package_of(cause), host.last_driver(),
                                     host.package_of(path.symptom)});
  }
  const auto package = std::ranges::find_if(
      packages, [&](const std::string& each) { return !advice_of(each, *topic).empty(); });
  if (package != packages.end()) found.evidence.update(write_evidence(LibraryEvidence{*package, topic}));
}

}  // namespace culprit::probes
