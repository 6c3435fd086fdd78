// An op refuses the shapes or dtypes of its operands, or to give a gradient, or a distribution their values.
#pragma once

#include "probes/core/layers.h"
#include "probes/core/messages.h"
#include "probes/core/rule.h"

namespace culprit::probes {

constexpr Names names_of(OpRefused::Objection /*objection*/) {
  return {"inference-tensor", "one-of-many-views", "function-view", "view-without-graph"};
}

}  // namespace culprit::probes

namespace culprit::probes::invalid_op {

using Objection = OpRefused::Objection;

/// What would bring the size that a layer expects to the axis on which it looks for that.
enum class Layout : std::uint8_t {
  Flatten,
  ChannelsFirst,
  FeaturesLast,
  AddChannels,
  AddFeatures,
  JoinFeatures,
  Pool
};

constexpr Names names_of(Layout /*layout*/) {
  return {"flatten",      "channels-first", "features-last", "add-channels",
          "add-features", "join-features",  "pool"};
}

/// What an operand is that lies on another device than the rest.
enum class Stray : std::uint8_t {
  Parameter,
  Unregistered,
  BuiltInForward,
  Leaf,
  Attribute,
  Batch,
  Made,
  Moved,
  CopyDropped,
  OptimizerState,
  Lengths,
  Unknown
};

constexpr Names names_of(Stray /*stray*/) {
  return {"parameter", "unregistered", "built-in-forward", "leaf",    "attribute", "batch", "made",
          "moved",     "copy-dropped", "optimizer-state",  "lengths", "unknown"};
}

/// What went wrong with a GradScaler's sequence of scale, unscale, step and update.
enum class Misstep : std::uint8_t {
  Float16Weights,
  Cleared,
  NotReached,
  NoGradients,
  NoScale,
  UnscaledTwice,
  NoStep,
  NoUpdate
};

constexpr Names names_of(Misstep /*misstep*/) {
  return {"float16-weights", "cleared",        "not-reached", "no-gradients",
          "no-scale",        "unscaled-twice", "no-step",     "no-update"};
}

struct Evidence {
  std::string reason, hint;
  std::vector<Shape> shapes;
  std::vector<std::string> dtypes;
  std::optional<LayerEvidence> layer;
  std::optional<Layout> layout;
  std::optional<bool> fitted, fractions;
  std::optional<std::int64_t> batch_size, fixed_rows, length, sample, axis;
  std::optional<Objection> objection;
  std::optional<Misstep> misstep;
  std::string container;
  std::optional<Stray> stray;
  std::string device, wanted_device, tensor;
  std::optional<std::int64_t> argument;
  std::vector<Site> made_at;

  void fields(auto&& field) {
    field("reason", reason, "As PyTorch puts it");
    field("shapes", shapes, "Of the operands");
    field("dtypes", dtypes, "Of the operands");
    field("fractions", fractions, "Whether labels or indices that are floats have any. `check` may not know");
    field("hint", hint, "What to write instead");
    field("layer", layer, "The layer to resize");
    field("fitted", fitted, "That layer has taken an earlier input");
    field("layout", layout, "What makes the input fit that layer as it is");
    field("batch_size", batch_size, "The batch's size, if it was a short last one");
    field("fixed_rows", fixed_rows, "The batch size that the cause has, whatever the batch's is");
    field("axis", axis, "The one that a bare `squeeze()` is meant to drop, if there can be no doubt");
    field("length", length, "The length of the batch's sequences, if the layer has fewer positions");
    field("sample", sample, "The sample that is so long");
    field("objection", objection, "Why autograd refuses it, if the shapes and dtypes are sound");
    field("misstep", misstep, "Why a GradScaler refuses it");
    field("container", container, "The type of what it is given in place of a tensor, such as `tuple`");
    field("stray", stray, "Why an operand is on the wrong device");
    field("device", device, "Where that operand is");
    field("wanted_device", wanted_device, "Where the op needs it");
    field("tensor", tensor, "Its name, if it is a parameter or a buffer");
    field("argument", argument,
          "Its place among the op's inputs, from 0, if moving a copy of it there would do");
    field("made_at", made_at, "Where the operands were made, as far as that is known");
  }
  Severity severity() const { return Severity::Error; }
};

inline bool says_type(const std::string& reason) { return says(reason, "type"); }
inline bool says_constraint(const std::string& reason) { return says(reason, "found invalid values"); }
inline bool says_many_losses(const std::string& reason) { return says(reason, "only for scalar outputs"); }
inline bool says_no_derivative(const std::string& reason) { return says(reason, "derivative for"); }
/// Of a custom Function's backward().
inline bool says_wrong_gradients(const std::string& reason) {
  return says(reason, "returned an incorrect number of gradients", "returned an invalid gradient");
}

/// Which of an op's operands should hold its labels or indices.
std::optional<std::size_t> place_of_indices(const Op& op, const Evidence& evidence);

Wording explain(const Fault<Evidence>& fault);
/// For an op that refuses shapes or dtypes.
void advise_on_operands(const Fault<Evidence>& fault, Wording& wording);
void show_makers(const Fault<Evidence>& fault, Wording& wording);

}  // namespace culprit::probes::invalid_op
