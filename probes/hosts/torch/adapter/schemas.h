// What only PyTorch's schema tells of an operator. What it means is in probes/core/op.h.
#pragma once

#include <ATen/record_function.h>
#include <c10/util/flat_hash_map.h>

#include <map>

#include "probes/core/op.h"

namespace culprit::probes::adapter {

/// How an op's values are bounded on a GPU by an assert.
enum class Assertion : std::uint8_t {
  None,
  Classes,
  Table,
  AlongDim,
  Subscripts,
  Flat,
  OneHot,
  Probabilities,
  Weights
};

struct Schema {
  std::string full_name;  ///< aten::add_
  const Op* op = nullptr;
  std::vector<std::string> arguments;
  Assertion assertion = Assertion::None;
  std::uint64_t written = 0;  ///< A bit for each argument that the op writes,
  std::uint64_t unread = 0;   ///< and for each whose values it does not read.
  int statistics = -1;        ///< Where the running mean is; the variance follows it.
  bool returns_new = false;   ///< Known to. Any other op may return an input, whatever its schema says.
  bool is_learning = false;   ///< A layer with weights, or a loss.
  bool is_view = false;       ///< Reads no value.
  mutable int inner_ops = 0;  ///< The most that one call was seen to run.

  Mode mode_in(c10::ArrayRef<const c10::IValue> values) const;
};

class Schemas {
 public:
  /// Null for an event that is no operator: a custom Function, or a labelled region.
  const Schema* of(const at::RecordFunction& event);

 private:
  ska::flat_hash_map<const char*, const Schema*> by_address_;  ///< Each schema owns the text of its name.
  std::map<std::string, Schema> by_name_;
};

}  // namespace culprit::probes::adapter
