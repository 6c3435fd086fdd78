// The events of a run. The engine knows no rule: probes listen here. Each event happens at context().site.
#pragma once

#include <string_view>

#include "engine/tensor/tensor.h"

namespace culprit::engine {

class Module;
class Object;
class Optimizer;
class Value;
struct Op;
struct Range;

class Observer {
 public:
  virtual ~Observer() = default;

  /// A batch's column has been loaded.
  virtual void on_batch(std::size_t /*column*/, const Tensor& /*values*/) {}

  /// Around every declared op, also those inside another, where context().op_depth is above 1.
  virtual void before_op(const Op& /*op*/) {}
  virtual void on_op(const Op& /*op*/, std::span<const Value> /*arguments*/, const Value& /*result*/) {}
  /// A tensor has been written in place, by an op or not.
  virtual void on_write(const Tensor& /*target*/) {}
  /// Before the check; `values` may be unknown in a shapes-only run.
  virtual void on_range_check(const Tensor& /*values*/, const Range& /*range*/) {}

  /// A module has returned. It is outermost if context().module_depth is 1.
  virtual void on_module(Module& /*module*/, const Value& /*output*/) {}

  /// Before any gradient is computed, with the nodes in the order in which they will run. There are none
  /// if the roots need no gradient.
  virtual void on_backward(std::span<const Tensor> /*roots*/, std::span<Node* const> /*order*/) {}
  /// A gradient is about to be added to `leaf.grad`.
  virtual void on_accumulate(const Tensor& /*leaf*/) {}

  /// `optimizer` is about to apply `parameter.grad`.
  virtual void on_update(Optimizer& /*optimizer*/, const Tensor& /*parameter*/) {}
  /// It has applied them all.
  virtual void on_step(Optimizer& /*optimizer*/) {}
  /// A GradScaler has scaled a loss, or has found an overflow and left a step out.
  virtual void on_loss_scaled(const Tensor& /*loss*/, const Tensor& /*scaled*/) {}
  virtual void on_step_skipped(Optimizer& /*optimizer*/, double /*loss_scale*/) {}

  /// A shapes-only run needed values that it does not have, and went on with a guess.
  virtual void on_guess(std::string_view /*question*/) {}
  virtual void on_print(std::string_view /*line*/) {}
};

}  // namespace culprit::engine
