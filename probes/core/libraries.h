// What culprit knows of the libraries that people train with: which of their calls set a run up, and what
// their users call the cure for a fault. It imports none of them.
#pragma once

#include "probes/core/host.h"

namespace culprit::probes {

/// What a fault comes down to, whichever rule found it.
enum class Topic : std::uint8_t {
  Classes,        ///< The last layer has too few outputs.
  Tokens,         ///< A table has too few rows for the vocabulary,
  Positions,      ///< or for the length of a sequence.
  LayerSize,      ///< Any other size of a layer is wrong.
  IgnoredLabels,  ///< A batch has nothing to learn from.
  Float16,
  Rate,
  Checkpointing,
  Frozen,
  EvalMode,
  InferenceMode,
};

struct Library {
  /// `function` is "module:Class.method".
  struct Call {
    SetUp what;
    std::string_view function;
  };
  /// `text` may hold {size} and {needed}, which are those of the finding's layer.
  struct Advice {
    Topic topic;
    std::string_view text;
  };

  std::vector<std::string_view> packages;
  std::vector<Call> calls;
  std::vector<Advice> advice;
};

const std::vector<Library>& libraries();

/// Empty if that package has no words of its own for it.
std::string_view advice_of(std::string_view package, Topic topic);

}  // namespace culprit::probes
