#include "engine/tensor/errors.h"

#include "base/input_error.h"
#include "engine/tensor/context.h"
#include "engine/tensor/launch.h"
#include "engine/tensor/observer.h"

namespace culprit::engine {

ModelError::ModelError(const std::string& message) : std::runtime_error(message), site(context().site) {}

void lacks(std::string_view what, std::string help) {
  throw InputError(fmt::format("culprit lacks {}", what), std::move(help));
}

RangeError::RangeError(Tensor values, const Range& range, kernels::RangeViolation violation)
    : ModelError(fmt::format("value {} is outside {}..{}", violation.value, range.low, range.high)),
      values(std::move(values)),
      range(range),
      violation(std::move(violation)) {}

LeafWriteError::LeafWriteError(Tensor written)
    : ModelError("a leaf Variable that requires grad is being used in an in-place operation"),
      written(std::move(written)) {}

void check_range(const Tensor& values, const Range& range) {
  context().notify(&Observer::on_range_check, values, range);
  if (!values.buffer().known || values.numel() == 0) return;
  // This spares a GPU a wait in mid-step. A trace wants to see the check all the same.
  const auto& bounds = values.buffer().bounds;
  if (bounds && bounds->first >= range.low && bounds->second <= range.high && !context().launch_observer)
    return;
  launch(kernels::CheckRange{read(values), range.low, range.high, range.ignored});
  if (auto violation = context().backend->take_range_violation()) {
    throw RangeError(values, range, std::move(*violation));
  }
}

}  // namespace culprit::engine
