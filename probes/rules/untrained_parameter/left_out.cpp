// A parameter gets gradients, and no optimizer steps it.
#include <span>
#include <unordered_map>

#include "probes/rules/untrained_parameter/evidence.h"

namespace culprit::probes::untrained_parameter {
namespace {

/// Gradients are accumulated over fewer backward passes than this.
constexpr std::int64_t kLongWait = 64;

class LeftOut : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    if (event.is_new) {
      retire(event.optimizer);
      optimizers_[event.optimizer] = {event.site, history.now()};
    }
    if (first_optimizer_ == nullptr) first_optimizer_ = event.optimizer;
    for (const Handle parameter : event.parameters) {
      holders_[parameter] = event.optimizer;
      optimizers_[event.optimizer].parameters.push_back(parameter);
    }
  }

  void on(const GradientsAccumulated& event) {
    const auto held =
        std::ranges::find_if(event.parameters, [&](Handle each) { return holders_.contains(each); });
    const std::size_t before = waiting_.size();
    for (const Handle parameter : event.parameters) {
      const std::optional<ParameterState> state =
          seen_.insert(parameter).second ? host.parameter(parameter) : std::nullopt;
      if (!state) continue;
      waiting_.push_back(
          {parameter, state->value, event.site, held != event.parameters.end() ? holders_[*held] : nullptr});
    }
    if (waiting_.size() > before) reached_ = {event.parameters.begin(), event.parameters.end()};
    if (++backwards_ == kLongWait) look_again([](const Waiting& /*each*/) { return true; });
  }

  void on(const OptimizerStep& step) {
    optimizers_[step.optimizer].has_stepped = true;
    if (waiting_.empty()) return;
    const std::set stepped(step.parameters.begin(), step.parameters.end());
    std::erase_if(waiting_, [&](const Waiting& each) {
      return stepped.contains(each.parameter) ||
             (is_held(each) && holders_[each.parameter] == step.optimizer);
    });
    for (Waiting& each : waiting_) {
      if (each.neighbour == nullptr) each.neighbour = step.optimizer;
      ++each.steps_missed;
    }
    look_again([&](const Waiting& each) { return !is_held(each); });
    conclude([&](const Waiting& each) {
      return !is_held(each) &&
             each.steps_missed >= (each.reason == Reason::NoOptimizer ? kLongestStage : kStepsToBeSure);
    });
  }

  /// One that was updated by hand must be forgotten while it is alive to show that.
  void on(const WeightsUpdated& /*event*/) {
    look_again([](const Waiting& /*each*/) { return false; });
  }

  void on(const End& end) {
    // Gradients that no optimizer is there for, as in a saliency map, are not meant to be applied.
    if (end.died || first_optimizer_ == nullptr) return;
    conclude([&](const Waiting& each) {
      if (is_held(each))
        return !optimizers_[optimizer_for(each)].has_stepped && end.saw_all_steps && !has_found_error();
      // One that is gone may have been updated by hand after the only step that it is known to have missed.
      return each.steps_missed >= (host.parameter(each.parameter) ? 1 : 2);
    });
  }

 private:
  struct Optimizer {
    CallSite made_at;
    WriteId made_before = 0;
    std::vector<Handle> parameters;
    std::string name;
    bool has_stepped = false;
  };
  /// A parameter that has not changed since its first gradient.
  struct Waiting {
    Handle parameter;
    WriteId value;
    CallSite backward;
    Handle neighbour;  ///< The optimizer of another parameter of that backward, or else the next to step.
    std::int64_t steps_missed = 0;
    bool is_named = false;
    bool is_fixed = false;  ///< In eval mode and in no optimizer, as a teacher is on purpose.
    std::string name;
    Reason reason = Reason::NoOptimizer;
    std::optional<CallSite> made_at;
  };

  bool is_held(const Waiting& waiting) const { return holders_.contains(waiting.parameter); }

  Handle optimizer_for(const Waiting& waiting) const {
    if (is_held(waiting)) return holders_.at(waiting.parameter);
    return waiting.neighbour != nullptr ? waiting.neighbour : first_optimizer_;
  }

  /// A dead optimizer may have had this handle, and parameters that still wait for their verdict.
  void retire(Handle handle) {
    if (std::ranges::none_of(waiting_, [&](const Waiting& each) {
          return is_held(each) ? holders_.at(each.parameter) == handle : each.neighbour == handle;
        }))
      return;
    const Handle dead = set_aside(optimizers_, handle);
    for (Waiting& each : waiting_) {
      if (each.neighbour == handle) each.neighbour = dead;
      if (is_held(each) && holders_[each.parameter] == handle) holders_[each.parameter] = dead;
    }
  }

  /// Forgets those that have changed. The suspects among the rest are named now, since a script's objects
  /// may be gone when it ends.
  void look_again(const auto& is_suspect) {
    std::erase_if(waiting_, [&](const Waiting& each) {
      const std::optional<ParameterState> state = host.parameter(each.parameter);
      return state && state->value != each.value;
    });
    std::vector<Waiting*> unnamed;
    std::set<WriteId> values;
    for (Waiting& each : waiting_) {
      if (each.is_named || first_optimizer_ == nullptr || !is_suspect(each) ||
          !host.parameter(each.parameter))
        continue;
      unnamed.push_back(&each);
      values.insert(each.value);
    }
    if (unnamed.empty()) return;
    const std::map<WriteId, const Write*> readers = readers_of(history, values, *values.begin());
    for (Waiting* each : unnamed)
      describe(*each, readers.contains(each->value) ? readers.at(each->value) : nullptr);
    const bool is_stale = holds_older_copy(optimizers_[optimizer_for(*unnamed.front())]);
    for (Waiting* each : unnamed) {
      if (each->reason == Reason::NoOptimizer && is_stale) each->reason = Reason::OlderCopy;
    }
    std::erase_if(waiting_, [](const Waiting& each) { return each.is_fixed; });
  }

  void describe(Waiting& waiting, const Write* reader) {
    waiting.is_named = true;
    waiting.name = host.tensor_name(host.parameter(waiting.parameter)->storage);
    std::string& optimizer = optimizers_[optimizer_for(waiting)].name;
    if (optimizer.empty()) optimizer = host.variable_of(optimizer_for(waiting));
    const bool is_listed = is_in_plain_container(waiting.name);
    const auto owner =
        host.module(is_listed && reader != nullptr ? reader->site.module : host.owner_of(waiting.name));
    waiting.is_fixed = owner && !owner->training && !is_held(waiting);
    if (is_listed) waiting.reason = Reason::PlainList;
    // A copy of a layer is another layer, but one on another device is not.
    const std::vector<const Write*> lineage = history.lineage(waiting.value);
    const auto birth = std::ranges::find_if(lineage, [&](const Write* write) {
      return write == lineage.back() || (write->change == Change::Made && !write->has(kCasts));
    });
    if (birth != lineage.end() && (*birth)->change != Change::Found && (*birth)->site.line != nullptr)
      waiting.made_at = (*birth)->site;
    if (waiting.made_at && waiting.made_at->builds_in_forward() && !is_held(waiting) &&
        (*birth)->id >= optimizers_[optimizer_for(waiting)].made_before)
      waiting.reason = Reason::MadeInForward;
    if (!waiting.name.empty() || waiting.reason == Reason::MadeInForward) return;
    // After `self.w = nn.Parameter(x).to(device)` the module holds a result, and only its graph the
    // parameter.
    const bool is_read_once = reader != nullptr && reader->has_node() &&
                              reader->id < optimizers_[optimizer_for(waiting)].made_before;
    if (is_read_once) waiting.made_at = reader->site;
    if (waiting.made_at && (is_read_once || waiting.made_at->has(kConstructing)))
      waiting.reason = Reason::Unregistered;
  }

  /// Whether it has parameters that the model no longer has, or none that the model uses.
  bool holds_older_copy(const Optimizer& optimizer) {
    std::vector<Handle> idle = optimizer.parameters;
    std::erase_if(idle, [&](Handle each) { return reached_.contains(each); });
    if (idle.empty() || idle.size() == optimizer.parameters.size()) return !idle.empty();
    return std::ranges::any_of(std::array{idle.front(), idle.back()}, [&](const Handle& parameter) {
      const std::vector<std::string> name = parameter_names({&parameter, 1});
      return host.parameter(parameter) &&
             (name.empty() || std::ranges::count(waiting_, name[0], &Waiting::name) > 0);
    });
  }

  void conclude(const auto& is_due) {
    if (first_optimizer_ == nullptr || std::ranges::none_of(waiting_, is_due)) return;
    look_again(is_due);
    const auto first_due = std::stable_partition(waiting_.begin(), waiting_.end(), std::not_fn(is_due));
    const std::span due(first_due, waiting_.end());
    if (due.empty()) return;
    const Waiting& first = due.front();
    const Optimizer& optimizer = optimizers_[optimizer_for(first)];
    Evidence evidence{.reason = is_held(first) ? Reason::NeverStepped : first.reason,
                      .optimizer = optimizer.name,
                      .in_optimizer = is_held(first)};
    std::set<std::string> names;  // A layer that is made in each step has the same ones each time.
    for (const Waiting& each : due) {
      if (!each.name.empty() && names.insert(each.name).second) evidence.parameters.push_back(each.name);
    }
    Path path{optimizer.made_at, first.backward};
    if (first.made_at && (evidence.reason == Reason::PlainList || evidence.reason == Reason::Unregistered ||
                          evidence.reason == Reason::MadeInForward)) {
      path.cause =
          CallSite{.line = first.made_at->line, .library = first.made_at->library}.at_time_of(*first.made_at);
      path.chain.push_back({optimizer.made_at, "so this is not given them"});
    } else if (first.made_at && evidence.reason == Reason::OlderCopy) {
      path.chain.push_back({*first.made_at, "those that the model uses are made here"});
    }
    // A layer that is made in each step would be reported in each.
    if (first_time(path.cause)) report(path, evidence);
    waiting_.erase(first_due, waiting_.end());
  }

  std::map<Handle, Optimizer> optimizers_;
  Handle first_optimizer_ = nullptr;
  std::unordered_map<Handle, Handle> holders_;  ///< By parameter.
  std::set<Handle> seen_;
  std::set<Handle> reached_;  ///< By the last backward() that came to a new parameter.
  std::vector<Waiting> waiting_;
  std::int64_t backwards_ = 0;
};

}  // namespace

constinit const DetectorType kLeftOut = kDetector<LeftOut>;

}  // namespace culprit::probes::untrained_parameter
