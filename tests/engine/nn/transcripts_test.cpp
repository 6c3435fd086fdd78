#include "tests/support/transcript.h"

using culprit::testing::Transcript;

TEST_CASE("layers compute what PyTorch's do") { Transcript::check("engine/nn/layers.transcript"); }

TEST_CASE("recurrent and attention layers compute what PyTorch's do") {
  Transcript::check("engine/nn/sequences.transcript");
}

TEST_CASE("modules and containers behave as PyTorch's do") {
  Transcript::check("engine/nn/modules.transcript");
}

TEST_CASE("initial values have PyTorch's distributions") {
  Transcript::check("engine/nn/initial_values.transcript", 0.03);
}
