#include "probes/rules/mixed_samples/evidence.h"

namespace culprit::probes::mixed_samples {
namespace {

/// The axes of `from` in the order that gives `to`, if there is just one such order.
std::optional<Shape> permutation(const Shape& from, const Shape& to) {
  if (!std::ranges::is_permutation(from, to)) return std::nullopt;
  Shape order;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    if (from[axis] != to[axis] && std::ranges::count(from, to[axis]) > 1) return std::nullopt;
    order.push_back(from[axis] == to[axis] ? axis : std::ranges::find(from, to[axis]) - from.begin());
  }
  return order;
}

/// For a reshape that takes the samples to the front, or from there.
std::vector<change::Any> move_samples(const Evidence& evidence) {
  const auto axis_in = [&](const std::optional<Shape>& shape) -> std::int64_t {
    if (!shape || std::ranges::count(*shape, evidence.batch_size) != 1) return -1;
    return std::ranges::find(*shape, evidence.batch_size) - shape->begin();
  };
  const std::int64_t from = axis_in(evidence.shape), to = axis_in(evidence.new_shape);
  if (from == to || std::min(from, to) != 0) return {};
  return {change::MoveSamples{from, to}};
}

/// The axis that a softmax over the samples was meant for: the only other long one, or the keys of an
/// attention. With four axes a square may as well be an image's, whose classes are on the second.
std::optional<std::int64_t> softmax_axis(const Op& op, const Evidence& evidence) {
  if (!evidence.shape || evidence.shape->size() < 2 || evidence.axis != 0) return std::nullopt;
  const std::span rest = std::span(*evidence.shape).subspan(1);
  const auto is_long = [](std::int64_t size) { return size > 1; };
  if (rest.size() == 1) return 1;
  if (std::ranges::count_if(rest, is_long) == 1)
    return std::ranges::find_if(rest, is_long) - rest.begin() + 1;
  if (rest.size() > 2) return op.has(kLogSoftmax) ? std::optional<std::int64_t>(1) : std::nullopt;
  return rest.back() == rest.front() ? std::optional<std::int64_t>(-1) : std::nullopt;
}

void explain_reshape(const Fault<Evidence>& fault, Wording& wording) {
  const auto& [cause, symptom, evidence] = fault;
  const std::string reshape =
      first_of({phrase("{} from {} to {}", quoted_op(cause, "a reshape"), evidence.shape, evidence.new_shape),
                "a reshape"});
  if (evidence.mixer == Mixer::Flattening) {
    wording.message = reshape + " leaves the predictions in another order than their targets";
    wording.cause_label = "this merges the samples with another axis";
    wording.symptom_label = "each row meets the target of another";
    wording.advise(
        "give predictions and targets the same order of axes, with transpose(), before flattening them",
        {change::MoveSamples{1, 0}});
    return;
  }
  wording.message = reshape + " deals the elements of the samples out among each other";
  wording.cause_label = "this moves no axis: it only regroups the elements";
  wording.symptom_label = "this combines elements of different samples";
  const std::optional<Shape> order =
      evidence.shape && evidence.new_shape ? permutation(*evidence.shape, *evidence.new_shape) : std::nullopt;
  if (!order)
    return wording.advise(
        "move the samples' axis to its place with permute() or transpose(), and reshape afterwards",
        move_samples(evidence));
  const std::string axes = text_of(*order);
  wording.advise(fmt::format("use permute({}) in its place", axes.substr(1, axes.size() - 2)),
                 {change::PermuteInstead{*order}});
}

}  // namespace

Wording explain(const Fault<Evidence>& fault) {
  const auto& [cause, symptom, evidence] = fault;
  Wording wording{
      .notes = {
          "a sample's result then depends on its neighbours in the batch, and on its place among them"}};
  if (evidence.mixer == Mixer::Reshape || evidence.mixer == Mixer::Flattening) {
    explain_reshape(fault, wording);
    return wording;
  }
  const std::string samples = "the " + phrase("{} ", evidence.batch_size) + "samples of the batch";
  wording.cause_label = wording.symptom_label =
      first_of({phrase("its input is {}, with the samples on axis {}", evidence.shape, evidence.axis),
                "the samples are where this expects the steps"});
  if (evidence.mixer == Mixer::Softmax) {
    wording.message = actor(symptom, "a softmax") + " normalises over " + samples;

    wording.advise("set dim to the axis of the classes or of the steps");
    if (const std::string axis = text_of(softmax_axis(op_at(symptom), evidence)); !axis.empty())
      wording.remedies.back().changes = {
          change::SetArgument{"set dim=" + axis + " on {}", change::At::Cause, "dim", axis, 1}};
    return wording;
  }
  const std::string layer = first_of({evidence.batch_first ? symptom.module : "", actor(symptom, "a layer")});
  wording.message =
      layer + (evidence.mixer == Mixer::Attention ? " attends across " : " runs along ") + samples;
  if (evidence.batch_first == false) {
    if (!same_stretch(cause, symptom))
      wording.cause_label = "without batch_first, this takes its first axis for time";
    wording.advise(
        "pass batch_first=True, or transpose the input to [steps, batch, features] and the output back",
        {change::SetArgument{"pass batch_first=True to {}", change::At::Cause, "batch_first", "True"}});
  } else {
    wording.advise("give it the samples on the first axis, and the steps of each on an axis of their own");
  }
  return wording;
}

}  // namespace culprit::probes::mixed_samples
