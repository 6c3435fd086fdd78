#pragma once

#include "engine/values/containers.h"

namespace culprit::engine::ops {

/// The named tuple of `nn.utils.rnn`: the steps of some sequences, without their padding.
class PackedSequence : public Sequence {
 public:
  PackedSequence(const Tensor& data, const Tensor& batch_sizes, const Value& sorted_indices,
                 const Value& unsorted_indices);

  std::string type_name() const override { return "PackedSequence"; }

  const Tensor& data() const { return items[0].tensor(); }
  /// Differentiable: [steps, batch, ...] in the sequences' original order, and their lengths.
  std::pair<Tensor, Tensor> padded(double padding = 0, std::optional<std::int64_t> steps = {}) const;
  /// Differentiable: packs [steps, batch, ...] as this one is packed.
  std::shared_ptr<PackedSequence> repack(const Tensor& padded) const;

 private:
  /// For each row of the data, its step * batch + sequence.
  std::vector<double> places() const;
};

}  // namespace culprit::engine::ops
