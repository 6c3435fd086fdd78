#include "engine/ops/op.h"

#include <algorithm>

#include "engine/autograd/in_place.h"
#include "engine/autograd/node.h"
#include "engine/tensor/context.h"
#include "engine/tensor/errors.h"
#include "engine/tensor/observer.h"
#include "engine/values/containers.h"

namespace culprit::engine {
namespace {

bool is_autocastable(const Tensor& tensor) {
  return tensor.is_floating() && tensor.dtype() != DType::Float64;
}

Value cast_floats(const Value& value, DType dtype) {
  static const Op& to = op("to");
  if (const auto* tensor = value.get_if<Tensor>()) {
    return is_autocastable(*tensor) && tensor->dtype() != dtype ? to(value, dtype) : value;
  }
  const auto* sequence = value.object<Sequence>();
  if (sequence == nullptr) return value;
  auto cast = std::make_shared<Sequence>(*sequence);
  for (Value& item : cast->items) item = cast_floats(item, dtype);
  return cast;
}

void apply_autocast(const Op& op, DType half, std::vector<Value>& arguments) {
  if (op.autocast == Autocast::Refuse) {
    OpError error(fmt::format("{} is unsafe to autocast", op.name.text()));
    error.hint = "use the loss that takes logits, and leave the sigmoid out";
    throw error;
  }
  DType dtype = op.autocast == Autocast::Float32 ? DType::Float32 : half;
  for (const Value& argument : arguments) {
    for_each_tensor(argument, [&](const Tensor& tensor) {
      if (op.autocast == Autocast::Widest && tensor.dtype() == DType::Float32) dtype = DType::Float32;
    });
  }
  for (Value& argument : arguments) argument = cast_floats(argument, dtype);
}

Value run_out_of_place(const Op& op, std::vector<Value>& arguments) {
  std::optional<DType>& autocast = context().modes.autocast;
  if (!autocast || op.autocast == Autocast::Leave) return op.function.invoke(arguments);
  const DType half = *autocast;
  const Scoped inner_ops_keep_their_dtypes(autocast, std::nullopt);
  apply_autocast(op, half, arguments);
  return op.function.invoke(arguments);
}

Value run_in_place(const Op& op, std::vector<Value>& arguments) {
  const Scoped no_autocast(context().modes.autocast, std::nullopt);
  const Tensor target = arguments.front().tensor();
  for (const Value& argument : arguments) {
    if (argument.is_tensor()) check_no_partial_overlap(target, argument.tensor());
  }
  apply_in_place(target, [&](const Tensor& old) {
    const Scoped operand(arguments.front(), old);
    Tensor result = op.function.invoke(arguments).tensor();
    if (op.in_place_saves_result && result->history.node) result->history.node->saved.emplace_back(result);
    return result;
  });
  return target;
}

/// Whether the op stands in for one of NumPy's: a method or an operator of an array.
bool is_on_ndarray(const Op& op, const std::vector<Value>& arguments) {
  const auto first = std::ranges::find_if(arguments, &Value::is_tensor);
  return first != arguments.end() && first->tensor()->is_ndarray && op.spellings != kTorch;
}

[[noreturn]] void refuse_for_ndarray(const Op& op) {
  lacks(fmt::format("NumPy's `{}` for these operands", op.name.text()), "do this before `.numpy()`");
}

void mark_as_ndarray(const Op& op, const Value& result) {
  if (result.is_tensor()) result.tensor()->is_ndarray = true;
  // NumPy's max along an axis has no indices beside its values.
  const auto* tuple = result.object<Sequence>();
  if (tuple != nullptr && !tuple->fields.empty()) refuse_for_ndarray(op);
}

Value dispatch(const Op& op, std::vector<Value> arguments, bool in_place) {
  Context& now = context();
  const Scoped depth(now.op_depth, now.op_depth + 1);
  const Scoped name(now.site.op, now.op_depth > 1 ? now.site.op : in_place ? op.in_place_name : op.name);
  now.notify(&Observer::before_op, op);
  try {
    Value result = in_place ? run_in_place(op, arguments) : run_out_of_place(op, arguments);
    if (is_on_ndarray(op, arguments)) mark_as_ndarray(op, result);
    now.notify(&Observer::on_op, op, arguments, result);
    return result;
  } catch (ModelError& error) {
    if (dynamic_cast<OpError*>(&error) != nullptr && is_on_ndarray(op, arguments)) refuse_for_ndarray(op);
    error.operands.clear();
    for (const Value& argument : arguments) {
      for_each_tensor(argument, [&](const Tensor& tensor) { error.operands.push_back(tensor); });
    }
    throw;
  }
}

}  // namespace

Value Op::call(Arguments arguments) const {
  static const Symbol inplace("inplace");
  std::vector<Value> bound = function.signature().bind(std::move(arguments));
  const std::optional<std::size_t> flag = function.signature().index_of(inplace);
  const bool in_place = flag && bound[*flag].truth();
  return dispatch(*this, std::move(bound), in_place);
}

Value Op::call_in_place(Arguments arguments) const {
  return dispatch(*this, function.signature().bind(std::move(arguments)), true);
}

Value OpFunction::call(Arguments arguments) {
  return in_place ? op.call_in_place(std::move(arguments)) : op.call(std::move(arguments));
}

}  // namespace culprit::engine
