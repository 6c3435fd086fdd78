#include "probes/rules/mixed_samples/evidence.h"
#include "probes/rules/mixed_samples/tracker.h"

namespace culprit::probes::mixed_samples {
namespace {

/// The layout of a model shows in its first passes, and following it takes a look at every op.
constexpr int kBackwardsWatched = 2;
constexpr std::int64_t kMostOpsWatched = 1 << 16;

class Listener : public Detector {
 public:
  using Detector::Detector;
  static constexpr Traits kOps = kAnyOp;

  void on(const ParametersAssigned& event) {
    if (!begins_training(event)) return;
    unstepped_.insert(event.optimizer);
    watch();
  }

  /// A long evaluation, or the training of another model, may have come in between.
  void on(const OptimizerStep& step) {
    if (!unstepped_.empty() && unstepped_.erase(step.optimizer) > 0) watch();
  }

  void on(const BatchLoaded& batch) {
    if (backwards_left_ == 0) return;
    const Source source = batch.pass.shuffles ? Source::Loader : Source::OrderedLoader;
    for (const TensorInfo& tensor : batch.tensors) {
      // A collator may put the samples anywhere, so only their number can tell.
      const auto axis = std::ranges::find(tensor.shape, std::ssize(batch.samples));
      if (batch.pass.stacks_samples) {
        tracker_.start(tensor, 0, source);
      } else if (batch.pass.number > 0 && std::ranges::count(tensor.shape, std::ssize(batch.samples)) == 1 &&
                 axis - tensor.shape.begin() < 2) {
        tracker_.start(tensor, static_cast<int>(axis - tensor.shape.begin()), source);
      }
    }
  }

  void on(const OpCall& call) {
    if (--ops_left_ < 0) return rest();
    const std::vector<Input> inputs = tracker_.inputs_of(call);
    if (!inputs.empty() && call.gradients_enabled) {
      weigh_suspects(call, inputs[0]);
      if (call.op->has(kLoss)) check_targets(call, inputs);
      if (inputs[0].at.axis >= 0) check_op(call, inputs);
    }
    follow(tracker_, call, inputs);
    follow(layers_tracker_, call, layers_tracker_.inputs_of(call));
  }

  void on(const Backward& backward) {
    if (backwards_left_ == 0) return;
    const auto guilty = std::ranges::find_if(suspects_, [&](const Suspect& suspect) {
      return suspect.is_proved && std::ranges::any_of(backward.roots, [&](const TensorInfo& root) {
               return leads_to(suspect, root.write());
             });
    });
    const bool has_found = guilty != suspects_.end();
    if (has_found) blame(*guilty);
    if (has_found || --backwards_left_ == 0) rest();
  }

 private:
  struct Suspect {
    Path path;
    Evidence evidence;
    WriteId since;
    Track track;
    std::int64_t other_batch = 1;  ///< The size of what the op took for the batch.
    bool is_proved = false;
  };

  void watch() {
    backwards_left_ = kBackwardsWatched;
    ops_left_ = kMostOpsWatched;
    hear_ops(kAnyOp);
  }

  void rest() {
    backwards_left_ = 0;
    hear_ops(0);
    tracker_.clear();
    layers_tracker_.clear();
    suspects_.clear();
  }

  void follow(Tracker& tracker, const OpCall& call, const std::vector<Input>& inputs) {
    if (tracker.follow(call, inputs) || !call.gradients_enabled) return;
    const Input& scrambled =
        *std::ranges::find_if(inputs, [](const Input& input) { return input.at.axis < 0; });
    if (scrambled.track.source >= Source::Input) suspect_reshape(Mixer::Reshape, call, scrambled);
  }

  void check_op(const OpCall& call, const std::vector<Input>& inputs) {
    const Input &first = inputs.front(), &last = inputs.back();
    const std::span<const std::int64_t> shape = first.tensor->shape;
    if (first.place != 0 || !first.at.is_plain_in(*first.tensor)) return;
    const auto has_rows_of_samples = [&](const Input& input) {
      return input.track.origin == first.track.origin && input.at.axis == input.rank() - 2 &&
             input.at.count == first.at.count;
    };
    if (call.op->has(kRecurrent) && first.at.axis == time_axis(call)) {
      suspect(Mixer::Recurrence, call, first, first.rank() == 3 ? shape[1 - first.at.axis] : 1);
    } else if (call.op->has(kAttends) && inputs.size() > 2 && has_rows_of_samples(first) &&
               has_rows_of_samples(inputs[2])) {
      suspect(Mixer::Attention, call, first, first.track.positions);
    } else if (call.op->has(kProduct) && first.track.is_normalised && last.place == 1 &&
               has_rows_of_samples(last)) {
      // Weights for labels or for fixed vectors are a loss's, as in a soft nearest neighbour.
      if (last.tensor->needs_gradient && call.site.model != nullptr)
        suspect(Mixer::Attention, call, last, last.track.positions);
    } else if (call.op->has(kSoftmax | kLogSoftmax) && first.is_named_by(call) && !first.track.is_table) {
      // One score for each sample is a ranking, and a square may be a table whose making was not followed.
      const bool may_be_meant =
          first.tensor->elements() == first.at.count || (first.rank() == 2 && shape[0] == shape[1]);
      if (!may_be_meant && first.tensor->needs_gradient)
        suspect(Mixer::Softmax, call, first, shape[first.at.axis == 0 ? 1 : 0]);
    }
  }

  void suspect(Mixer mixer, const OpCall& call, const Input& input, std::int64_t other_batch) {
    const Source source = input.track.source;
    const bool is_sure = source == Source::Loader || (source == Source::OrderedLoader && other_batch > 1);
    const Shape shape(input.tensor->shape.begin(), input.tensor->shape.end());
    suspects_.push_back({{call.site, call.site},
                         {mixer, input.at.count, input.at.axis, shape},
                         history.now(),
                         input.track,
                         other_batch,
                         is_sure && mixer != Mixer::Softmax});
  }

  /// Strides that no reshape accounts for were made on purpose, as by as_strided().
  void suspect_reshape(Mixer mixer, const OpCall& call, const Input& input) {
    const Reshape* reshape = input.track.reshape.get();
    if (reshape == nullptr) return;
    suspects_.push_back({.path = {reshape->site, call.site},
                         .evidence = {mixer, input.at.count, std::nullopt, reshape->from, reshape->to},
                         .since = history.now(),
                         .is_proved = true});
  }

  /// Predictions that are flattened step by step meet targets that are flattened sample by sample.
  void check_targets(const OpCall& call, const std::vector<Input>& inputs) {
    if (inputs.size() < 2) return;
    const Input &prediction = inputs[0], &target = inputs[1];
    if (prediction.track.source >= Source::OrderedLoader && target.track.source >= Source::OrderedLoader &&
        prediction.at.axis == 0 && target.at.axis == 0 && prediction.at.count == target.at.count &&
        prediction.tensor->shape[0] == target.tensor->shape[0] && prediction.at.inner != target.at.inner) {
      suspect_reshape(Mixer::Flattening, call, prediction);
    }
  }

  /// Whether a loss has a row for each step of the op, and nothing left of what that took for the batch. Then
  /// the two axes have been confused, whatever is known of the data.
  static bool bears_out(const OpCall& loss, const Input& rows, std::int64_t other_batch) {
    if (other_batch < 2 || rows.at.axis != 0 || !rows.at.is_plain_in(*rows.tensor) || rows.rank() > 2)
      return false;
    const std::int64_t columns = rows.rank() == 2 ? rows.tensor->shape[1] : 1;
    return loss.op->has(kClassLoss) || columns % other_batch != 0;
  }

  void weigh_suspects(const OpCall& call, const Input& input) {
    const bool is_by_hand = call.op->has(kReduces) && call.site.model == nullptr && !input.track.is_reduced;
    const bool is_loss = (call.op->has(kLoss) && input.place == 0) || is_by_hand;
    if (!is_loss && !call.op->has(kLayer)) return;
    const Write* write = history.at(input.tensor->write());
    const bool is_whole = write != nullptr && write->elements == input.tensor->elements();
    for (Suspect& each : suspects_) {
      if (each.is_proved || each.track.origin != input.track.origin) continue;
      bool proves = is_loss && is_whole && bears_out(call, input, each.other_batch);
      if (each.evidence.mixer == Mixer::Softmax) {
        // Outside a model it is a part of the loss, which may well compare the samples.
        const bool is_in_model = each.path.cause.model != nullptr;
        proves = (proves || each.track.source >= Source::OrderedLoader) &&
                 (is_in_model || call.op->has(kClassLoss));
      }
      each.is_proved = proves && leads_to(each, input.tensor->write());
    }
  }

  bool leads_to(const Suspect& suspect, WriteId id) const {
    const CallSite& site = suspect.path.symptom;
    const auto is_its = [&](const Write& write) {
      return write.op == site.op && write.site.line == site.line;
    };
    return history.find_ancestor(id, is_its, suspect.since) != nullptr;
  }

  /// The layers of a TransformerEncoder are copies, so their weights tell where the first was built.
  std::optional<CallSite> constructor_of(const Suspect& suspect) {
    const Handle layer = suspect.path.symptom.module;
    if (const std::optional<ModuleState> state = host.module(layer); state && state->built_at)
      return state->built_at;
    const Write* projection = history.last_before(suspect.since, [&](const Write& write) {
      return write.reads_parameter && write.site.module == layer;
    });
    const Write* read = projection != nullptr ? history.source_of(*projection, 1) : nullptr;
    const std::vector<const Write*> weight = history.lineage(read != nullptr ? read->id : kNoWrite);
    return !weight.empty() && weight.back()->site.has(kConstructing) ? std::optional(weight.back()->site)
                                                                     : std::nullopt;
  }

  void blame(Suspect suspect) {
    // The op has its input split into heads, which is a shape that the program never sees.
    if (suspect.evidence.mixer == Mixer::Attention)
      suspect.evidence = {Mixer::Attention, suspect.evidence.batch_size};
    if (suspect.evidence.mixer == Mixer::Recurrence || suspect.evidence.mixer == Mixer::Attention) {
      const std::optional<std::int64_t> setting =
          host.module_size(suspect.path.symptom.module, "batch_first");
      if (setting) suspect.evidence.batch_first = setting != 0;
      if (const std::optional<CallSite> built = setting == 0 ? constructor_of(suspect) : std::nullopt)
        suspect.path.cause = CallSite{.line = built->line, .library = built->library}.at_time_of(*built);
    }
    if (first_time(suspect.path.cause)) report(suspect.path, suspect.evidence);
  }

  Tracker tracker_{history, Tracker::Belief::InData}, layers_tracker_{history, Tracker::Belief::InLayers};
  std::vector<Suspect> suspects_;
  std::set<Handle> unstepped_;  ///< Optimizers.
  int backwards_left_ = kBackwardsWatched;
  std::int64_t ops_left_ = kMostOpsWatched;
};

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("mixed-samples");

}  // namespace culprit::probes::mixed_samples
