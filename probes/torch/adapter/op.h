// What the probes need to know of an operator, worked out once from its schema.
#pragma once

#include <ATen/record_function.h>

#include <cstdint>
#include <string>

namespace culprit::adapter {

enum class Effect : std::uint8_t {
  Computes,
  Bounded,     ///< Finite inputs give finite outputs.
  Moves,       ///< Copies or casts the values of its inputs.
  Selects,     ///< Copies some values of its first input.
  Allocates,   ///< Returns memory that holds anything.
  Imports,     ///< Wraps values from Python or NumPy.
  Detaches,    ///< A view outside the graph.
  Inspects,    ///< Tells the program whether a value is finite, or what it is.
  Collective,  ///< Sends and receives through torch.distributed.
};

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
  Weights,
};

struct Op {
  std::string full_name;  ///< aten::add_
  std::string name;       ///< add_
  Effect effect = Effect::Computes;
  Assertion assertion = Assertion::None;
  std::uint64_t written = 0;  ///< A bit for each argument that the op writes,
  std::uint64_t unread = 0;   ///< and for each whose values it does not read.
  int statistics = -1;        ///< Where the running mean is; the variance follows it.
  int training = -1;          ///< The argument that holds the mode of a normalisation or an RNN.
  bool is_rnn = false;
  bool returns_new = false;  ///< Known to. Any other op may return an input, whatever its schema says.
  bool is_learning = false;  ///< A layer with weights, or a loss.
  bool is_view = false;      ///< Reads no value.
};

/// Null for an event that is no operator: a custom Function, or a labelled region.
const Op* op_of(const at::RecordFunction& event);

/// An op that stands for an event with no schema, so that a site can name it.
const Op* op_named(const std::string& name);

}  // namespace culprit::adapter
