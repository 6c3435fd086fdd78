// A sample's result depends on the others in its batch, through an op that is not there to relate them.
#pragma once

#include "probes/core/rule.h"

namespace culprit::probes::mixed_samples {

enum class Mixer : std::uint8_t { Recurrence, Attention, Softmax, Reshape, Flattening };
constexpr Names names_of(Mixer /*mixer*/) {
  return {"recurrence", "attention", "softmax", "reshape", "flattening"};
}

struct Evidence {
  std::optional<Mixer> mixer;
  std::optional<std::int64_t> batch_size, axis;
  std::optional<Shape> shape, new_shape;
  std::optional<bool> batch_first;

  void fields(auto&& field) {
    field("mixer", mixer,
          "What runs along the samples; or a reshape deals their elements out, or leaves the predictions in "
          "another order than the targets");
    field("batch_size", batch_size, "How many samples there are");
    field("shape", shape, "Of the op's input");
    field("axis", axis, "Where that has the samples");
    field("new_shape", new_shape, "Of a reshape's result");
    field("batch_first", batch_first, "The setting of the layer, if it has one");
  }
  Severity severity() const { return Severity::Warning; }
};

Wording explain(const Fault<Evidence>& fault);

}  // namespace culprit::probes::mixed_samples
