// A checkpoint is refused, or it is loaded and the model goes on without its weights.
#include <unordered_map>

#include "probes/core/rule.h"

namespace culprit::probes::weights_not_loaded {
namespace {

enum class Reason : std::uint8_t { Unmatched, Reinitialised, Refused };
constexpr Names names_of(Reason /*reason*/) { return {"unmatched", "reinitialised", "refused"}; }

struct Evidence {
  std::optional<Reason> reason;
  std::vector<std::string> parameters, unexpected;
  std::optional<std::int64_t> loaded, renamed;
  std::string strip_prefix, add_prefix;
  std::vector<WeightsRefused::Misfit> misfits;

  void fields(auto&& field) {
    field("reason", reason,
          "The checkpoint's keys are not the model's, what was loaded is overwritten, or PyTorch raises");
    field("parameters", parameters, "The keys of the parameters that lack the checkpoint's values");
    field("loaded", loaded, "How many parameters the call did load");
    field("unexpected", unexpected, "The keys of the checkpoint that the model has no place for");
    field("strip_prefix", strip_prefix, "What to take off the front of those,");
    field("add_prefix", add_prefix, "and what to put there,");
    field("renamed", renamed, "so that this many more would fit");
    field("misfits", misfits, "The tensors that have another shape in the checkpoint");
  }
  Severity severity() const { return reason == Reason::Refused ? Severity::Error : Severity::Warning; }
};

using Key = WeightsLoaded::Key;
using Keys = WeightsLoaded::Keys;

/// A line that syncs a target network runs all the time, and has shown what it does by then.
constexpr int kMostLoadsOfALine = 4;

struct Renaming {
  std::string strip, add;
  std::int64_t matches = 0;
};

/// What stands before the dotted names that two keys end in. Unset if they end in none.
std::optional<Renaming> prefixes_of(std::string_view given, std::string_view wanted) {
  const auto last_name = [](std::string_view key) {
    const std::size_t dot = key.substr(0, key.size() - 1).rfind('.');
    return dot == std::string_view::npos ? key : key.substr(dot + 1);
  };
  const std::size_t whole = given.size();
  while (!given.empty() && !wanted.empty() && last_name(given) == last_name(wanted)) {
    wanted.remove_suffix(last_name(given).size());
    given.remove_suffix(last_name(given).size());
  }
  return given.size() < whole ? std::optional(Renaming{std::string(given), std::string(wanted)})
                              : std::nullopt;
}

/// The change of prefix that lets most of the unexpected keys fit.
Renaming best_renaming(const Keys& keys) {
  constexpr std::size_t kMostKeysTried = 8, kMostRenamingsOfAKey = 16;
  std::unordered_map<std::string_view, const Shape*> missing;
  for (const Key& key : keys.missing) missing[key.name] = &key.shape;
  Renaming best;
  for (const Key& given :
       std::span(keys.unexpected).first(std::min(keys.unexpected.size(), kMostKeysTried))) {
    std::vector<Renaming> renamings;
    for (const Key& wanted : keys.missing) {
      if (given.shape != wanted.shape) continue;
      if (const auto renaming = prefixes_of(given.name, wanted.name)) renamings.push_back(*renaming);
    }
    // Every "weight" of that shape gives one, and those that keep most of the name are the likeliest.
    std::ranges::stable_sort(renamings, {}, [](const Renaming& each) { return each.strip.size(); });
    renamings.resize(std::min(renamings.size(), kMostRenamingsOfAKey));
    for (Renaming& renaming : renamings) {
      renaming.matches = std::ranges::count_if(keys.unexpected, [&](const Key& key) {
        if (!key.name.starts_with(renaming.strip)) return false;
        const auto found = missing.find(renaming.add + key.name.substr(renaming.strip.size()));
        return found != missing.end() && *found->second == key.shape;
      });
      if (renaming.matches > best.matches) best = renaming;
    }
  }
  return best;
}

std::vector<std::string> names_in(const std::vector<Key>& keys) {
  std::vector<std::string> names;
  std::ranges::transform(keys, std::back_inserter(names), &Key::name);
  return names;
}

Evidence evidence_on(const Keys& keys, Reason reason) {
  const std::int64_t loaded = std::ssize(keys.loaded);
  Evidence evidence{reason, names_in(keys.missing), names_in(keys.unexpected), loaded};
  const Renaming renaming = best_renaming(keys);
  if (renaming.matches > loaded || (renaming.matches == loaded && loaded > 2)) {
    evidence.renamed = renaming.matches;
    evidence.strip_prefix = renaming.strip;
    evidence.add_prefix = renaming.add;
  }
  return evidence;
}

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const WeightsLoaded& event) {
    if (++loads_[{event.site.line, event.site.library}] > kMostLoadsOfALine) return;
    Load load{event.site, event.keys()};
    if (is_own_fresh_state(load.keys)) load.keys = {.missing = load.keys.loaded};
    std::set<Handle> filled;
    for (const Key& key : load.keys.loaded) {
      filled.insert(key.parameter);
      host.parameter(key.parameter);  // Values that no op was seen to make enter the history now.
    }
    // A program may look at what is missing, and try again.
    const auto is_filled = [&](const Key& key) { return filled.contains(key.parameter); };
    std::erase_if(pending_, [&](const Load& earlier) {
      const auto& missing = earlier.keys.missing;
      const auto is_filled_matrix = [&](const Key& key) { return key.shape.size() > 1 && is_filled(key); };
      return std::ranges::any_of(missing, is_filled_matrix) ||
             std::ranges::any_of(earlier.keys.loaded, is_filled);
    });
    load.end = history.now();
    load.ends_training = !load.keys.loaded.empty() && was_trained(load.keys.loaded.front());
    pending_.push_back(std::move(load));
  }

  /// A fold may end with its best weights, and the next one start afresh.
  void on(const ParametersAssigned& event) {
    if (!event.is_new) return;
    for (Load& load : pending_) load.may_be_reset = load.ends_training;
  }

  void on(const WeightsRefused& event) {
    if (!first_time(event.site)) return;
    Evidence evidence = evidence_on(event.keys, Reason::Refused);
    evidence.misfits = event.misfits;
    report({event.site, event.site}, evidence);
  }

  void on(const Backward& backward) {
    for (const Load& load : std::exchange(pending_, {})) judge(load, backward.site);
  }

  /// A run that only evaluates, or a notebook's cell that only loads.
  void on(const End& end) {
    if (end.died || pending_.empty()) return;
    const Write* forward =
        history.last_before(history.now(), [](const Write& write) { return write.has(kLayer); });
    const auto copies = [](const Write& write) { return write.is_in_place() && write.has(kCopies); };
    for (const Load& load : std::exchange(pending_, {})) {
      if (forward != nullptr && forward->id >= load.end) {
        judge(load, forward->site);
      } else if (history.first_since(load.end, copies) == nullptr) {  // A converter fills the rest by hand.
        judge(load, load.site);
      }
    }
  }

 private:
  struct Load {
    CallSite site;
    Keys keys;
    WriteId end = kNoWrite;  ///< Of its writes.
    bool ends_training = false, may_be_reset = false;
  };

  bool was_trained(const Key& key) {
    const std::optional<ParameterState> state = host.parameter(key.parameter);
    return std::ranges::any_of(history.lineage(state ? state->value : kNoWrite),
                               [](const Write* write) { return write->site.pass == Pass::Update; });
  }

  /// So it is after `own = model.state_dict(); own.update(those_that_match)`, if none does.
  bool is_own_fresh_state(const Keys& keys) {
    return !keys.loaded.empty() && std::ranges::all_of(keys.loaded, [&](const Key& key) {
      const std::optional<ParameterState> state = key.is_own ? host.parameter(key.parameter) : std::nullopt;
      const std::vector<const Write*> writes = history.lineage(state ? state->value : kNoWrite);
      return writes.size() > 1 && std::ranges::all_of(std::span(writes).subspan(1), [](const Write* write) {
               return write->site.has(kConstructing) || write->has(kCasts);
             });
    });
  }

  void judge(const Load& load, const CallSite& use) {
    if (!check_keys(load, use) && !load.may_be_reset) check_values(load, use);
  }

  /// A new head is missing and an old one is unexpected, but most of one side finds its place.
  bool check_keys(const Load& load, const CallSite& use) {
    const Keys& keys = load.keys;
    if (keys.missing.empty()) return false;
    const Evidence evidence = evidence_on(keys, Reason::Unmatched);
    const bool fits_little = 2 * keys.loaded.size() < keys.missing.size() &&
                             2 * (keys.given - std::ssize(keys.unexpected)) < std::ssize(keys.unexpected);
    const bool is_empty = keys.given == 0 && load.site.library == nullptr;
    if (!(evidence.renamed || fits_little || is_empty) || is_filled_by_hand(load)) return false;
    if (first_time(load.site)) report({load.site, use}, evidence);
    return true;
  }

  bool is_filled_by_hand(const Load& load) {
    return std::ranges::any_of(load.keys.missing, [&](const Key& key) {
      const std::optional<ParameterState> state = host.parameter(key.parameter);
      const Write* write = state && key.shape.size() > 1 ? history.at(state->value) : nullptr;
      return write != nullptr && write->id >= load.end && write->is_in_place() && write->has(kCopies);
    });
  }

  /// The write that replaced a loaded parameter's values with ones made from nothing, if one did.
  const Write* initialiser_of(const Load& load, std::size_t place) {
    const std::optional<ParameterState> state = host.parameter(load.keys.loaded[place].parameter);
    if (!state || state->value < load.end || !history.reaches(load.end)) return nullptr;
    const auto brings_values = [&](const Write& write) {
      return write.id < load.end || write.change == Change::Found || write.change == Change::Exchanged ||
             write.site.has(kLoading) || write.site.has(kDdp) || write.site.pass == Pass::Update ||
             (write.has(kImports) && write.elements > 1);
    };
    if (history.find_ancestor(state->value, brings_values) != nullptr) return nullptr;
    std::vector<const Write*> writes = history.lineage(state->value);
    std::erase_if(writes, [&](const Write* write) { return write->id < load.end; });
    const auto wipes = [](const Write* write) { return write->sources == 0 || write->has(kOverwrites); };
    const auto wipe = std::ranges::find_if(writes, wipes);
    return wipe != writes.end() ? *wipe : writes.back();
  }

  /// Starting a head or the last blocks afresh is a method. Losing the first layer, or nearly all, is not.
  void check_values(const Load& load, const CallSite& use) {
    std::int64_t matrices = 0, lost_matrices = 0;
    bool has_lost_first = false;
    const Write* first = nullptr;
    Evidence evidence{.reason = Reason::Reinitialised, .loaded = std::ssize(load.keys.loaded)};
    for (std::size_t place = 0; place < load.keys.loaded.size(); ++place) {
      const Key& key = load.keys.loaded[place];
      const Write* initialiser = initialiser_of(load, place);
      if (initialiser != nullptr) evidence.parameters.push_back(key.name);
      if (key.shape.size() < 2) continue;
      has_lost_first |= matrices++ == 0 && initialiser != nullptr;
      lost_matrices += initialiser != nullptr;
      if (first == nullptr) first = initialiser;
    }
    if (3 * lost_matrices <= 2 * matrices && !(has_lost_first && 2 * lost_matrices >= matrices)) return;
    // Weights that have been evaluated have served their purpose.
    const Write* forward =
        history.first_since(load.end, [](const Write& write) { return write.has(kLayer); });
    if ((forward != nullptr && forward->id < first->id) || !first_time(first->site)) return;
    report({first->site, use, {{load.site, "the weights are loaded here, before that"}}}, evidence);
  }

  std::vector<Load> pending_;                       ///< Until the model is used.
  std::map<std::pair<Handle, Handle>, int> loads_;  ///< By line.
};

void advise_renaming(const Evidence& evidence, Wording& wording) {
  const std::string &strip = evidence.strip_prefix, &add = evidence.add_prefix;
  const std::string how =
      first_of({phrase("with \"{}\" in place of \"{}\"", add, strip),
                phrase("without the prefix \"{}\"", strip), phrase("with the prefix \"{}\"", add)});
  const std::string key = strip.empty() ? "key" : fmt::format("key.removeprefix(\"{}\")", strip);
  wording.note(phrase("{} more would be loaded {}", evidence.renamed, how));
  wording.advise(fmt::format("rename the keys first: {{{}{}: value for key, value in state.items()}}",
                             phrase("\"{}\" + ", add), key),
                 {change::RenameKeys{strip, add}});
}

/// Adds to the last advice.
void offer_unwrapping(const Evidence& evidence, Wording& wording) {
  for (const char* key : {"state_dict", "model_state_dict", "model_state", "model", "net", "weights"}) {
    if (std::ranges::count(evidence.unexpected, key) > 0)
      wording.remedies.back().changes.emplace_back(change::UnwrapCheckpoint{key});
  }
}

void show_keys(const Evidence& evidence, Wording& wording) {
  wording.note(phrase("the model has {}", listing(evidence.parameters)));
  wording.note(phrase("the checkpoint has {}", listing(evidence.unexpected)));
  if (!evidence.strip_prefix.empty() || !evidence.add_prefix.empty()) advise_renaming(evidence, wording);
}

Wording explain_refusal(const Evidence& evidence) {
  Wording wording{.message = evidence.misfits.empty()
                                 ? "the checkpoint's keys are not the model's"
                                 : "the checkpoint's tensors have other shapes than the model's",
                  .symptom_label = "refused here"};
  for (const auto& [key, given, wanted] :
       std::span(evidence.misfits).first(std::min<std::size_t>(evidence.misfits.size(), 3)))
    wording.note(phrase("{} is {} in the checkpoint, and {} in the model", key, given, wanted));
  show_keys(evidence, wording);
  const std::size_t unfit = evidence.parameters.size() + evidence.misfits.size();
  if (evidence.renamed || std::cmp_less(evidence.loaded.value_or(0), unfit)) {
    wording.note("strict=False would leave most of the model as it was initialised");
    if (evidence.renamed) return wording;
    wording.advise(evidence.misfits.empty()
                       ? "check that this is the state_dict of this model, and not a dict that holds it"
                       : "build the model with the sizes that it was saved with");
    offer_unwrapping(evidence, wording);
    return wording;
  }
  wording.advise("build the model as it was when it was saved");
  wording.advise(
      fmt::format("or, if that part is meant to differ, as a new head does, {}load with strict=False",
                  evidence.misfits.empty() ? "" : "delete its keys from the checkpoint and "));
  return wording;
}

Wording explain(const Fault<Evidence>& fault) {
  const Evidence& evidence = fault.evidence;
  if (evidence.reason == Reason::Refused) return explain_refusal(evidence);
  const std::int64_t lacking = std::ssize(evidence.parameters);
  Wording wording{.symptom_label =
                      fault.symptom.op == "load_state_dict" ? "" : "the model is used without those weights"};
  if (evidence.reason == Reason::Reinitialised) {
    wording.message = first_of(
        {phrase("{} of the {} parameters that were loaded are initialised again", lacking, evidence.loaded),
         "weights that were loaded are initialised again"});
    wording.cause_label = "this overwrites loaded weights";
    wording.note(phrase("the checkpoint's values are gone from {}", listing(evidence.parameters)));
    wording.advise("initialise only the new layers, or load the checkpoint afterwards",
                   {change::SpareLoadedWeights{}});
    return wording;
  }
  const std::int64_t loaded = evidence.loaded.value_or(0);
  wording.message = loaded == 0 ? "the checkpoint matches none of the model's parameters"
                                : phrase("the checkpoint matches only {} of the model's {} parameters",
                                         loaded, loaded + lacking);
  wording.cause_label = "this lets that pass";
  show_keys(evidence, wording);
  if (evidence.unexpected.empty()) {
    wording.advise(
        "if the checkpoint was filtered by the model's keys, compare the two for a prefix such as `module.`");
    return wording;
  }
  wording.advise(
      evidence.renamed
          ? "check the missing_keys that load_state_dict returns, or leave strict on"
          : "check that this is the model's own state_dict, and not a dict that holds it, and look at "
            "the missing_keys that load_state_dict returns");
  offer_unwrapping(evidence, wording);
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("weights-not-loaded");

}  // namespace culprit::probes::weights_not_loaded
