// What only PyTorch's schema tells of an operator. What it means is in probes/core/op.h.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/util/flat_hash_map.h>

#include <map>

#include "probes/core/op.h"
#include "values.h"

namespace culprit::probes::adapter {

/// How an op's values are bounded on a GPU by an assert.
enum class Assertion : std::uint8_t {
  None,
  Classes,
  MarginClasses,
  Table,
  AlongDim,
  WrappedAlongDim,
  Subscripts,
  Flat,
  OneHot,
  Probabilities,
  Chances,
  Weights
};

struct Schema {
  std::string full_name;  ///< aten::add_
  const Op* op = nullptr;
  std::vector<std::string> arguments;
  Assertion assertion = Assertion::None;
  std::uint64_t written = 0;  ///< A bit for each argument that the op writes,
  std::uint64_t unread = 0;   ///< and for each whose values it does not read.
  std::uint64_t numbers = 0;  ///< For each that is a number to compute with.
  std::uint64_t scratch = 0;  ///< And for each that it may write although its schema does not say so.
  int statistics = -1;        ///< Where the running mean is; the variance follows it.
  int reduction = -1;         ///< Where that setting of a loss is.
  int non_blocking = -1;      ///< Where that flag is.
  int axes = -1;              ///< Where `dim` is.
  bool returns_new = false;   ///< Known to. Any other op may return an input, whatever its schema says.
  bool is_learning = false;   ///< A layer with weights, or a loss.
  bool is_view = false;       ///< Reads no value.
  bool keeps_values = false;  ///< A view, or a change of shape in place.
  bool is_label = false;      ///< It only opens or closes a region for profilers.
  bool is_random = false;
  bool returns_number = false;
  mutable int inner_ops = 0;  ///< The most that one call was seen to run.

  std::optional<c10::OperatorHandle> handle;  ///< Only for ATen's own, since others may do anything.
  /// The devices on which it only calls other ops, and those on which autocast wraps it. A bit for each type.
  std::uint32_t composite_on = 0, autocast_on = 0;

  /// Null if the op has no argument of that name.
  const c10::IValue* argument_named(std::string_view name, Arguments values) const;
  Mode mode_in(Arguments values) const;
  /// Whether a call does its own arithmetic, beneath autocast, so that all that backward needs is in its
  /// arguments and results.
  bool is_kernel(c10::DeviceType device) const;
};

/// Where a call computes.
c10::Device device_in(Arguments arguments);

class Schemas {
 public:
  /// Null for an event that is no operator: a custom Function, or a labelled region.
  const Schema* of(const at::RecordFunction& event);

  /// The names of some ops that have been met, by their address. Asking needs no lock.
  class Names {
   public:
    void add(const char* name) { names_[place_of(name)] = name; }
    bool has(const char* name) const {
      return names_[place_of(name)].load(std::memory_order_relaxed) == name;
    }

   private:
    static constexpr std::size_t kPlaces = 509;
    static std::size_t place_of(const char* name) { return reinterpret_cast<std::uintptr_t>(name) % kPlaces; }

    std::array<std::atomic<const char*>, kPlaces> names_{};
  };
  Names views;       ///< They only make a view.
  Names no_kernels;  ///< Those, and the ops that only call others, on any device.

 private:
  ska::flat_hash_map<const char*, const Schema*> by_address_;  ///< Each schema owns the text of its name.
  std::map<std::string, Schema> by_name_;
};

}  // namespace culprit::probes::adapter
