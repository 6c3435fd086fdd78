#include "probes/rules/mixed_samples/tracker.h"

#include <algorithm>

namespace culprit::probes::mixed_samples {
namespace {

int wrapped(std::int64_t axis, int rank) { return static_cast<int>(axis < 0 ? axis + rank : axis); }

bool is_new(const OpCall& call, const TensorInfo& result) {
  return std::ranges::count(call.operands, result.storage, &TensorInfo::storage) == 0;
}

std::optional<int> axis_after_reduction(const OpCall& call, const Input& input) {
  if (call.axes.empty() || call.operands.size() > 1 || input.is_named_by(call)) return std::nullopt;
  if (rank_of(call.results[0]) == input.rank()) return input.at.axis;
  const auto is_before = [&](std::int64_t axis) { return wrapped(axis, input.rank()) < input.at.axis; };
  return input.at.axis - static_cast<int>(std::ranges::count_if(call.axes, is_before));
}

std::optional<int> axis_after_product(const OpCall& call, const Input& input) {
  const int from_end = input.rank() - input.at.axis;
  const bool is_right = input.place + 1 == call.operands.size(),
             is_left = input.place + 2 == call.operands.size();
  if (input.rank() < 2 || (is_left && from_end == 1) || (is_right && from_end == 2)) return std::nullopt;
  if (is_left && rank_of(call.operands.back()) == 1) return input.at.axis;
  return rank_of(call.results[0]) - from_end;
}

/// The axis of the result that has an input's samples, if one does.
std::optional<int> axis_after(const OpCall& call, const Input& input) {
  const Op& op = *call.op;
  const int axis = input.at.axis, rank = rank_of(call.results[0]);
  if (op.has(kReduces)) return axis_after_reduction(call, input);
  if (op.has(kProduct)) return axis_after_product(call, input);
  if (op.has(kLinear)) return input.place == 0 && axis + 1 < rank ? std::optional(axis) : std::nullopt;
  if (op.has(kLooksUp))
    return input.tensor->is_floating || rank <= input.rank() ? std::nullopt : std::optional(axis);
  if (op.has(kAttends)) return input.place == 0 ? std::optional(axis) : std::nullopt;
  if (op.has(kStacks)) return axis + (wrapped(call.axes.empty() ? 0 : call.axes[0], rank) <= axis ? 1 : 0);
  if (op.has(kJoins)) return axis;
  // Samples in another order, as an RNN's states are put back after unsorted packing, still lie apart.
  if (op.has(kSelects) && input.place == 0 && input.is_named_by(call) && rank_of(call.operands.back()) == 1 &&
      input.at.is_plain_in(*input.tensor))
    return axis;
  const bool keeps = op.has(kKeepsAxes) && (op.has(kSoftmax | kLogSoftmax) || !input.is_named_by(call));
  return keeps ? std::optional(axis + rank - input.rank()) : std::nullopt;
}

/// Parts that are joined along the samples repeat them only if each part has them all.
bool fits(const OpCall& call, const Input& input, int axis, std::size_t inputs) {
  const TensorInfo& result = call.results[0];
  if (axis < 0 || axis >= rank_of(result)) return false;
  const std::int64_t size = input.tensor->shape[input.at.axis];
  return result.shape[axis] == size || (call.op->has(kJoins) && inputs == call.operands.size() &&
                                        result.shape[axis] == size * static_cast<std::int64_t>(inputs));
}

}  // namespace

bool Input::is_named_by(const OpCall& call) const {
  return std::ranges::any_of(call.axes, [&](std::int64_t axis) { return wrapped(axis, rank()) == at.axis; });
}

int time_axis(const OpCall& call) { return call.mode.batch_first && rank_of(call.operands[0]) == 3 ? 1 : 0; }

void Tracker::start(const TensorInfo& tensor, int axis, Source source) {
  if (axis >= rank_of(tensor) || tensor.shape[axis] < 2 || tensor.strides.empty()) return;
  const Layout layout = layout_of(tensor, axis, {axis, 1, tensor.shape[axis]});
  // No layout describes an inner axis that has been sliced, as in `x[:, 1:].t()`.
  if (placement_in(tensor, layout).value_or(Placement()).axis != axis) return;
  keep(tensor, {layout, source, source >= Source::OrderedLoader ? 0 : ++guesses_});
}

/// A storage that no op was seen to make may have the address of a dead one.
const Track* Tracker::track_of(const TensorInfo& tensor) {
  const auto found = tracks_.find(tensor.storage);
  if (found == tracks_.end()) return nullptr;
  const auto& [track, since] = found->second;
  const Write* write = tensor.write() >= since ? history_.at(tensor.write()) : nullptr;
  const bool is_newer =
      write != nullptr && (write->change == Change::Found || write->change == Change::Loaded);
  if (tensor.write() != kNoWrite && !is_newer) return &track;
  tracks_.erase(found);
  return nullptr;
}

/// A wrong guess does no harm, as the loss has to bear it out.
void Tracker::guess(const OpCall& call, const TensorInfo& operand) {
  const bool is_data = call.op->has(kLooksUp) ? !operand.is_floating : &operand == call.operands.data();
  if (belief_ == Belief::InLayers || !is_data || operand.is_parameter || rank_of(operand) < 2) return;
  const Write* write = history_.at(operand.write());
  const bool is_from_outside = write == nullptr || write->change == Change::Found ||
                               (write->site.model == nullptr && !write->site.has(kConstructing));
  const bool enters = call.site.model != nullptr || (call.op->has(kRegroups) && rank_of(operand) > 2);
  if (call.op->has(kRecurrent)) {
    start(operand, time_axis(call), Source::Guess);
  } else if (enters && !operand.needs_gradient && is_from_outside) {
    start(operand, 0, Source::Input);
  } else if (call.op->has(kSoftmax | kLogSoftmax) || (call.op->has(kLinear) && rank_of(operand) == 3)) {
    start(operand, 0, Source::Guess);
  }
}

std::vector<Input> Tracker::inputs_of(const OpCall& call) {
  std::vector<Input> inputs;
  for (const TensorInfo& operand : call.operands) {
    if (!operand.is_read || call.site.pass != Pass::Forward || call.site.has(kFetching)) continue;
    if (track_of(operand) == nullptr) guess(call, operand);
    const auto found = tracks_.find(operand.storage);
    if (found == tracks_.end()) continue;
    const Track& track = found->second.first;
    if (const std::optional<Placement> at = placement_in(operand, track.layout))
      inputs.push_back({static_cast<std::size_t>(&operand - call.operands.data()), &operand, track, *at});
  }
  return inputs;
}

bool Tracker::follow(const OpCall& call, const std::vector<Input>& inputs) {
  for (const TensorInfo& result : call.results) {
    if (is_new(call, result)) tracks_.erase(result.storage);
  }
  if (call.results.empty() || call.operands.empty() || call.site.pass != Pass::Forward) return true;
  const TensorInfo& result = call.results[0];
  if (result.elements() == 0) return true;
  const auto scrambled = std::ranges::find_if(inputs, [](const Input& input) { return input.at.axis < 0; });
  if (scrambled != inputs.end()) return !is_new(call, result) || follow_scrambled(call, *scrambled);
  if (call.op->has(kRecurrent)) follow_recurrence(call, inputs);
  if (call.op->has(kAttends) && belief_ == Belief::InLayers && rank_of(result) == 4) {
    start(result, 0, Source::Input);
    return true;
  }
  if (inputs.empty()) return true;
  if (call.op->has(kRegroups)) follow_reshape(call, inputs[0]);
  if (call.op->has(kRegroups | kRecurrent) || !is_new(call, result)) return true;

  const Input& lead = *std::ranges::max_element(
      inputs, {}, [](const Input& input) { return std::pair(input.track.source, input.tensor->elements()); });
  Track track = lead.track;
  std::optional<int> rows;
  for (const Input& input : inputs) {
    const std::optional<int> axis =
        input.track.origin == track.origin ? axis_after(call, input) : std::nullopt;
    if (!axis || !fits(call, input, *axis, inputs.size())) continue;
    if (input.at.inner != lead.at.inner || input.at.count != lead.at.count) return true;
    track.is_table |= input.track.is_table || (rows && rows != axis);
    rows = std::min(rows.value_or(*axis), *axis);
  }
  if (!rows) return true;
  track.layout = layout_of(result, *rows, lead.at);
  track.is_normalised |= track.is_table && call.op->has(kSoftmax);
  // A table times the samples' own rows has a row for each sample again.
  if (call.op->has(kProduct) && inputs[0].track.is_table) track.is_table = track.is_normalised = false;
  track.is_reduced = call.op->has(kReduces) || (track.is_reduced && !call.op->has(kLayer));
  if (call.op->has(kLinear)) track.positions = result.elements() / result.shape.back() / lead.at.count;
  keep(result, std::move(track));
  return true;
}

void Tracker::follow_reshape(const OpCall& call, const Input& input) {
  const TensorInfo& result = call.results[0];
  Track track = input.track;
  if (is_new(call, result)) track.layout = row_major_layout(*input.tensor, input.at);
  const std::optional<Placement> at = placement_in(result, track.layout);
  if (at && !at->is_plain_in(result)) {
    const std::span<const std::int64_t> from = input.tensor->shape, to = result.shape;
    track.reshape =
        std::make_shared<Reshape>(Reshape{call.site, {from.begin(), from.end()}, {to.begin(), to.end()}});
  }
  keep(result, std::move(track));
}

/// What works on each element or row by itself does no harm yet, since another view may undo the first.
bool Tracker::follow_scrambled(const OpCall& call, const Input& input) {
  const TensorInfo &operand = *input.tensor, &result = call.results[0];
  const bool by_row = (input.at.scrambled_axes >> (input.rank() - 1)) == 0 && operand.strides.back() == 1 &&
                      std::ranges::is_sorted(operand.strides, std::greater());
  Track track = input.track;
  if (call.op->has(kLinear) && by_row) {
    track.layout.stride = track.layout.stride / operand.shape.back() * result.shape.back();
  } else if (!call.op->has(kKeepsAxes) || call.op->has(kLayer) || !call.axes.empty() ||
             !std::ranges::equal(operand.shape, result.shape) ||
             !std::ranges::equal(operand.strides, result.strides)) {
    return false;
  }
  keep(result, std::move(track));
  return true;
}

/// The results after the first are states, which have the RNN's batch on their second axis.
void Tracker::follow_recurrence(const OpCall& call, const std::vector<Input>& inputs) {
  const Input* steps = !inputs.empty() && inputs[0].place == 0 ? inputs.data() : nullptr;
  const bool runs_beside = steps != nullptr && steps->at.axis == 1 - time_axis(call) && steps->rank() == 3;
  for (const TensorInfo& result : call.results) {
    const bool is_output = &result == call.results.data();
    if (belief_ == Belief::InLayers) {
      if (rank_of(result) == 3) start(result, is_output ? 1 - time_axis(call) : 1, Source::Input);
    } else if (is_output ? steps != nullptr && steps->at.axis + 1 < steps->rank() : runs_beside) {
      Track track = steps->track;
      track.layout = layout_of(result, is_output ? steps->at.axis : 1, steps->at);
      track.is_reduced = false;
      keep(result, std::move(track));
    }
  }
}

}  // namespace culprit::probes::mixed_samples
