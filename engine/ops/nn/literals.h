// Names that are looked up once, however often the line runs: `"linear"_op(x, layer["weight"_name])`.
#pragma once

#include "engine/ops/op.h"

namespace culprit::engine {

template <std::size_t Size>
struct Literal {
  constexpr Literal(const char (&letters)[Size]) { std::copy_n(letters, Size, text); }
  char text[Size];
};

template <Literal Name>
Symbol operator""_name() {
  static const Symbol symbol(Name.text);
  return symbol;
}

template <Literal Name>
const Op& operator""_op() {
  static const Op& found = op(Name.text);
  return found;
}

}  // namespace culprit::engine
