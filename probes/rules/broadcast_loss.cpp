// A loss pairs every prediction with every target, because their shapes differ by an axis of size 1.
#include "probes/core/loss_shapes.h"
#include "probes/core/rule.h"

namespace culprit::probes::broadcast_loss {
namespace {

struct Evidence {
  std::vector<Shape> shapes;
  std::optional<Shape> broadcast_shape;
  bool target_first = false;

  void fields(auto&& field) {
    field("shapes", shapes, "The prediction's shape, and then the target's");
    field("broadcast_shape", broadcast_shape, "What they broadcast to");
    field("target_first", target_first, "The target is the first operand, as in `y - model(x)`");
  }
  Severity severity() const { return Severity::Warning; }
};

using Sizes = std::span<const std::int64_t>;

Shape broadcast(Sizes one, Sizes other) {
  if (one.size() < other.size()) std::swap(one, other);
  Shape shape(one.begin(), one.end());
  const std::span tail = std::span(shape).last(other.size());
  std::ranges::transform(tail, other, tail.begin(),
                         [](std::int64_t size, std::int64_t beside) { return size == 1 ? beside : size; });
  return shape;
}

bool differ_only_in_ones(Sizes one, Sizes other) {
  Shape first(one.begin(), one.end()), second(other.begin(), other.end());
  std::erase(first, 1);
  std::erase(second, 1);
  return first == second;
}

/// A target that repeats over the predictions, such as a constant, is fine. Predictions that repeat are not.
bool repeats(Sizes prediction, Sizes target) {
  return !std::ranges::equal(prediction, target) &&
         !differ_only_in_ones(broadcast(prediction, target), prediction);
}

/// Repeats are meant if each sample has an axis for each of the two, as `[8, 5, 1]` and `[8, 1, 5]` have.
bool is_table_of_pairs(Sizes prediction, Sizes target) {
  return prediction.size() == target.size() && prediction.size() > 2 && prediction[0] == target[0] &&
         repeats(target, prediction);
}

class Listener : public Detector {
 public:
  using Detector::Detector;
  static constexpr Traits kOps = kPairsUp | kBroadcasts | kAdds | kMultiplies | kDivides;

  void on(const OpCall& call) {
    if (call.operands.size() != 2 || call.site.pass != Pass::Forward) return;
    const TensorInfo &first = call.operands[0], &second = call.operands[1];
    if (call.op->has(kBroadcasts)) {
      // PyTorch's own losses do this first, and their op then sees two equal shapes.
      expanded_ = {call.site.line,
                   first.storage,
                   {first.shape.begin(), first.shape.end()},
                   {second.shape.begin(), second.shape.end()}};
    } else if (call.op->has(kPairsUp)) {
      const bool was_expanded = expanded_.line == call.site.line && expanded_.storage == first.storage;
      expanded_.storage = nullptr;
      const Sizes input = was_expanded ? Sizes(expanded_.input) : first.shape;
      const Sizes target = was_expanded ? Sizes(expanded_.target) : second.shape;
      if (!repeats(input, target) || is_table_of_pairs(input, target)) return;
      const Write* spread =
          std::ranges::equal(broadcast(input, target), target) ? shaped_by(second) : nullptr;
      const bool is_spread = spread != nullptr && spread->has(kAdds | kMultiplies | kDivides);
      blame({is_spread ? spread->site : call.site, call.site}, input, target, false);
    } else if (first.shape.size() != second.shape.size() && first.elements() == second.elements()) {
      check_residual(call.site, first, second, false);
      check_residual(call.site, second, first, true);
    }
  }

 private:
  /// Whether arithmetic on these two is a loss written by hand, and not a table of all pairs that is meant.
  bool is_residual(const TensorInfo& prediction, const TensorInfo& target) {
    if (target.needs_gradient || !differ_only_in_ones(prediction.shape, target.shape)) return false;
    const Write *predicted = shaped_by(prediction), *loaded = shaped_by(target);
    if (predicted == nullptr) return false;
    // A distance or a sum that has kept its axis is a prediction only beside data.
    if (!predicted->has(kLayer) &&
        !(prediction.needs_gradient && prediction.shape.size() > target.shape.size() &&
          is_fresh_data(loaded, *predicted)))
      return false;
    // A target may come from a network too, as in Q-learning. But scores are also ranked against scores.
    if (loaded != nullptr && loaded->has(kLayer) &&
        (loaded == predicted || !prediction.needs_gradient || prediction.shape.size() < target.shape.size() ||
         was_flattened(prediction)))
      return false;
    const Write* last = history.at(target.write());
    if (last != nullptr && last->has(kCounts)) return false;  // Bins or positions, which are no targets.
    // An axis that was added, as by `scores[:, None]`, is there to be broadcast.
    if (prediction.shape.size() > target.shape.size()) return predicted->rank >= prediction.shape.size();
    return loaded == nullptr || loaded->rank >= target.shape.size();
  }

  /// A batch, or values that were made since this line's prediction first met any. Constants are not.
  bool is_fresh_data(const Write* target, const Write& predicted) {
    if (target == nullptr) return false;
    if (target->change == Change::Loaded) return true;
    if (!target->has(kImports | kRandom)) return false;
    return target->id > first_met_.try_emplace(predicted.site.line, history.now()).first->second;
  }

  /// Whether it has lost an axis since it was written, so that the one it has now was added on purpose.
  bool was_flattened(const TensorInfo& tensor) const {
    return history.first_since(tensor.write(), [&](const Write& view) {
      return view.change == Change::Viewed && view.previous == tensor.write() &&
             view.rank < tensor.shape.size();
    }) != nullptr;
  }

  /// The write that gave a tensor its shape, before the ops that work on it element by element.
  const Write* shaped_by(const TensorInfo& tensor) const {
    const Write* write = history.at(tensor.write());
    while (write != nullptr && write->change != Change::Loaded && !write->has(kLayer)) {
      if (write->has(kRandom) && !write->has(kDropsOut)) break;  // An action that was drawn is data.
      // What gather() gives has the shape of its indices, but the values of its first operand.
      const bool takes_first = write->has(kSelects) || (write->has(kCopies) && write->same_shape_as < 0);
      const int place = takes_first ? 0 : write->same_shape_as;
      if (place < 0 || place >= write->sources) break;
      write = history.source_of(*write, place);
    }
    return write != nullptr && write->change == Change::Found ? nullptr : write;
  }

  void check_residual(const CallSite& site, const TensorInfo& prediction, const TensorInfo& target,
                      bool target_first) {
    if (!is_residual(prediction, target) || !repeats(prediction.shape, target.shape)) return;
    // A formula may use one prediction several times.
    if (first_time(shaped_by(prediction)->site, 1))
      blame({site, site}, prediction.shape, target.shape, target_first);
  }

  void blame(const Path& path, Sizes prediction, Sizes target, bool target_first) {
    if (!first_time(path.cause)) return;
    report(path, Evidence{{{prediction.begin(), prediction.end()}, {target.begin(), target.end()}},
                          broadcast(prediction, target),
                          target_first});
  }

  struct {
    Handle line = nullptr, storage = nullptr;
    Shape input, target;
  } expanded_;
  std::map<Handle, WriteId> first_met_;  ///< By line.
};

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  const std::vector<Shape>& shapes = evidence.shapes;
  Wording wording{
      .message = fmt::format("{} broadcasts {}{}", quoted_op(symptom, "the loss"),
                             first_of({phrase("shapes {}", listing(shapes)), "its input and target"}),
                             phrase(" to {}", evidence.broadcast_shape)),
      .cause_label = same_stretch(cause, symptom) ? "input and target differ in shape"
                                                  : "this broadcasts the target to that shape",
      .notes = {"predictions are compared with targets that are not their own, so the model learns only "
                "their average"}};
  const bool swapped = evidence.target_first;
  std::vector<change::Any> changes;
  if (shapes.size() == 2) changes = squeeze_to_fit(op_at(symptom), shapes[swapped], shapes[!swapped]);
  // A target that was made of a column and a row has a number for each pair of samples.
  if (shapes.size() == 2 && !shapes[0].empty() && shapes[1] == Shape(2, shapes[0][0]) &&
      !same_stretch(cause, symptom))
    changes.emplace_back(change::ReshapeOperands{shapes[0].size() == 1 ? ".reshape(-1)" : ".reshape(-1, 1)"});
  const bool lacks_outputs = shapes.size() == 2 && changes.empty() && same_stretch(cause, symptom) &&
                             !differ_only_in_ones(shapes[0], shapes[1]);
  wording.advise(
      lacks_outputs
          ? "give the model an output for each number of the target, or pick the target's one that is meant"
          : "give both one shape, with squeeze(-1) on the one or unsqueeze(-1) on the other",
      changes);
  return wording;
}

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("broadcast-loss");

}  // namespace culprit::probes::broadcast_loss
