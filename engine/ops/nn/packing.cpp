#include "engine/ops/nn/packing.h"

#include <cmath>
#include <numeric>

#include "engine/ops/concat.h"
#include "engine/ops/gather.h"
#include "engine/ops/nn/families.h"
#include "engine/ops/nn/support.h"
#include "engine/ops/shapes.h"
#include "engine/ops/views.h"

namespace culprit::engine::ops {
namespace {

Tensor integers(const std::vector<double>& values) {
  return Tensor::from_values(values, {std::ssize(values)}, DType::Int64);
}

std::vector<double> counting(std::size_t count) {
  std::vector<double> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

std::vector<double> checked_lengths(const Value& given, const Tensor& steps) {
  if (given.is_tensor() && given.tensor().dim() != 1)
    refuse("'lengths' argument should be a 1D CPU int64 tensor");
  std::vector<double> lengths =
      given.is_tensor() ? given.tensor().values() : from_value<std::vector<double>>(given);
  if (steps.numel() == 0) refuse("Cannot pack empty tensors.");
  if (std::ssize(lengths) != steps.size(1)) {
    refuse("Expected `len(lengths)` to be equal to batch_size, but got {} (batch_size={})", lengths.size(),
           steps.size(1));
  }
  for (double& length : lengths) {
    length = std::trunc(length);
    if (!(length > 0))
      refuse(
          "Length of all samples has to be greater than 0, but found an element in 'lengths' that is <= 0");
    if (length > steps.size(0)) refuse("a length of {} exceeds the input's {} steps", length, steps.size(0));
  }
  return lengths;
}

Value pack_padded_sequence(const Tensor& input, const Value& given_lengths, bool batch_first,
                           bool enforce_sorted) {
  if (input.dim() < 2) refuse("Expected an input with at least 2 dimensions, but got {}", input.dim());
  const Tensor steps = batch_first ? transpose(input, 0, 1) : input;
  const std::vector<double> lengths = checked_lengths(given_lengths, steps);
  if (enforce_sorted && !std::ranges::is_sorted(lengths, std::greater())) {
    OpError error("`lengths` array must be sorted in decreasing order when `enforce_sorted` is True");
    error.hint = "pass enforce_sorted=False";
    throw std::move(error);
  }
  std::vector<double> order = counting(lengths.size()), ranks(lengths.size());
  std::ranges::stable_sort(order, std::greater(), [&](double sequence) { return lengths[sequence]; });
  for (std::size_t rank = 0; rank < order.size(); ++rank) ranks[order[rank]] = rank;
  std::vector<double> batch_sizes(lengths[order[0]]);
  for (const double length : lengths) {
    for (int step = 0; step < length; ++step) ++batch_sizes[step];
  }
  const auto unless_sorted = [&](const auto& indices) {
    return enforce_sorted ? Tensor() : integers(indices);
  };
  return PackedSequence(steps, integers(batch_sizes), unless_sorted(order), unless_sorted(ranks))
      .repack(steps);
}

Value pad_packed_sequence(const Value& sequence, bool batch_first, double padding,
                          std::optional<std::int64_t> total_length) {
  const auto* packed = sequence.object<PackedSequence>();
  if (packed == nullptr) wrong_type("PackedSequence", sequence);
  const auto [steps, lengths] = packed->padded(padding, total_length);
  if (!batch_first) return make_tuple({steps, lengths});
  // PyTorch's last step is to undo the sorting, which leaves a contiguous copy.
  const bool was_sorted = !packed->items[2].is_none();
  return make_tuple({was_sorted ? contiguous(transpose(steps, 0, 1)) : transpose(steps, 0, 1), lengths});
}

Tensor pad_sequence(const std::vector<Tensor>& sequences, bool batch_first, double padding,
                    const std::string& side) {
  if (sequences.empty()) refuse("received an empty list of sequences");
  if (side != "left" && side != "right")
    refuse("Expected padding_side to be one of left or right, but got {}.", side);
  std::int64_t longest = 0;
  for (const Tensor& sequence : sequences)
    longest = std::max(longest, sequence.dim() == 0 ? 0 : sequence.size(0));
  std::vector<Tensor> rows;
  for (const Tensor& sequence : sequences) {
    if (sequence.dim() == 0) refuse("a sequence must have at least one dimension");
    const Tensor filler =
        Tensor::full(with_size(sequence.shape(), 0, longest - sequence.size(0)), padding, sequence.dtype());
    rows.push_back(side == "left" ? cat({filler, sequence}) : cat({sequence, filler}));
  }
  return stack(rows, batch_first ? 0 : 1);
}

Value pack_sequence(const std::vector<Tensor>& sequences, bool enforce_sorted) {
  const Tensor steps = pad_sequence(sequences, false, 0, "right");
  std::vector<Value> lengths;
  lengths.reserve(sequences.size());
  for (const Tensor& sequence : sequences) lengths.emplace_back(sequence.size(0));
  return pack_padded_sequence(steps, make_list(lengths), false, enforce_sorted);
}

}  // namespace

PackedSequence::PackedSequence(const Tensor& data, const Tensor& batch_sizes, const Value& sorted_indices,
                               const Value& unsorted_indices)
    : Sequence({data, batch_sizes, sorted_indices, unsorted_indices}, false) {
  static const std::vector<Symbol> names{"data", "batch_sizes", "sorted_indices", "unsorted_indices"};
  fields = names;
}

std::vector<double> PackedSequence::places() const {
  const std::vector<double> batch_sizes = items[1].tensor().values();
  if (batch_sizes.empty() || batch_sizes.back() < 1 || !std::ranges::is_sorted(batch_sizes, std::greater())) {
    refuse("batch_sizes must be positive and must not increase");
  }
  const std::size_t batch = batch_sizes.front();
  const std::vector<double> order = items[2].is_none() ? counting(batch) : items[2].tensor().values();
  if (order.size() != batch || !std::ranges::is_permutation(order, counting(batch))) {
    refuse("sorted_indices must be a permutation of the {} sequences", batch);
  }
  std::vector<double> found;
  for (std::size_t step = 0; step < batch_sizes.size(); ++step) {
    for (int rank = 0; rank < batch_sizes[step]; ++rank) found.push_back(step * batch + order[rank]);
  }
  return found;
}

std::pair<Tensor, Tensor> PackedSequence::padded(double padding, std::optional<std::int64_t> steps) const {
  const std::vector<double> filled = places();
  const std::int64_t longest = items[1].tensor().numel(), batch = items[1].tensor().values().front();
  if (data().dim() == 0 || data().size(0) != std::ssize(filled)) {
    refuse("batch_sizes add up to {}, but the data has size {}", filled.size(), data().shape());
  }
  if (steps.value_or(longest) < longest) {
    refuse(
        "Expected total_length to be at least the length of the longest sequence in input, but got "
        "total_length={} "
        "and max sequence length being {}",
        *steps, longest);
  }
  // Every place that no row fills reads one more row, of padding.
  std::vector<double> rows(steps.value_or(longest) * batch, filled.size()), lengths(batch);
  for (std::size_t row = 0; row < filled.size(); ++row) {
    rows[filled[row]] = row;
    ++lengths[static_cast<std::int64_t>(filled[row]) % batch];
  }
  const Tensor source = cat({data(), Tensor::full(with_size(data().shape(), 0, 1), padding, data().dtype())});
  Dims shape = with_size(data().shape(), 0, batch);
  shape.insert(0, steps.value_or(longest));
  return {view(index_select(source, 0, integers(rows)), shape), integers(lengths)};
}

std::shared_ptr<PackedSequence> PackedSequence::repack(const Tensor& padded) const {
  const Tensor used = narrow(padded, 0, 0, items[1].tensor().numel());
  return std::make_shared<PackedSequence>(index_select(flatten(used, 0, 1), 0, integers(places())),
                                          items[1].tensor(), items[2], items[3]);
}

void declare_packing(OpList& ops) {
  const auto declare = [&](Native function, std::vector<std::string_view> examples) {
    ops.push_back({.function = std::move(function),
                   .examples = std::move(examples),
                   .drops_nan = "padding is left out",
                   .also_in = "torch.nn.utils.rnn"});
  };
  declare(
      {"pack_padded_sequence(input, lengths, batch_first=False, enforce_sorted=True)", pack_padded_sequence},
      {"nn.utils.rnn.pack_padded_sequence(x_4x3x2, [3, 3, 1]).data",
       "nn.utils.rnn.pack_padded_sequence(x_3x4x2, torch.tensor([1, 4, 2]), True, False)"});
  declare(
      {"pad_packed_sequence(sequence, batch_first=False, padding_value=0.0, total_length=None)",
       pad_packed_sequence},
      {"nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.pack_sequence([x_1x2, y_3x2], False), True, 0.5, 4)"});
  declare(
      {"pad_sequence(sequences, batch_first=False, padding_value=0.0, padding_side='right')", pad_sequence},
      {"nn.utils.rnn.pad_sequence([x_1x2, y_3x2])",
       "nn.utils.rnn.pad_sequence([k_2, n_4], True, -1, 'left')"});
  declare({"pack_sequence(sequences, enforce_sorted=True)", pack_sequence},
          {"nn.utils.rnn.pack_sequence([x_3x2, y_2x2]).data"});
}

}  // namespace culprit::engine::ops
