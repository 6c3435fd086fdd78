// The events of a run. The engine knows no rule: probes listen here. Each event happens at context().site.
#pragma once

#include <string_view>

#include "engine/tensor/tensor.h"

namespace culprit::engine {

class Dict;
class Module;
class Object;
class Optimizer;
class Schedule;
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

  /// An optimizer's or a module's zero_grad() has run.
  virtual void on_zero_grad() {}
  /// Around the clipping of gradients to a norm or a value.
  virtual void before_clipping() {}
  virtual void on_clipping(double /*limit*/) {}

  /// The updates that follow are those of a parameter group with this learning rate.
  virtual void on_group(double /*rate*/) {}
  /// `optimizer` is about to apply `parameter.grad`.
  virtual void on_update(Optimizer& /*optimizer*/, const Tensor& /*parameter*/) {}
  /// It has applied them all.
  virtual void on_step(Optimizer& /*optimizer*/) {}
  /// A GradScaler has scaled a loss, or has found an overflow and left a step out.
  virtual void on_loss_scaled(const Tensor& /*loss*/, const Tensor& /*scaled*/) {}
  virtual void on_step_skipped(Optimizer& /*optimizer*/, double /*loss_scale*/) {}
  virtual void on_unscale(double /*loss_scale*/) {}
  virtual void on_schedule_step(Schedule& /*schedule*/) {}
  /// load_state_dict() has copied what fits.
  virtual void on_load(Module& /*module*/, Dict& /*state*/) {}

  /// A tensor's memory cannot be had. An InputError follows.
  virtual void on_out_of_memory(std::size_t /*bytes*/) {}

  /// A shapes-only run needed values that it does not have, and went on with a guess.
  virtual void on_guess(std::string_view /*question*/) {}
  virtual void on_print(std::string_view /*line*/) {}
};

}  // namespace culprit::engine
