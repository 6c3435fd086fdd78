#include "probes/rules/mixed_samples/layout.h"

#include <bit>

namespace culprit::probes::mixed_samples {

std::optional<Placement> placement_in(const TensorInfo& view, Layout layout) {
  const std::int64_t whole = layout.stride * layout.count;
  if (whole <= 0 || view.strides.size() != view.shape.size() || view.shape.size() > 32) return std::nullopt;
  if (view.elements() == 0) return std::nullopt;
  std::uint32_t axes = 0;
  bool straddles = false, has_size_of_batch = false;
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    const std::int64_t stride = view.strides[axis], reach = stride * (view.shape[axis] - 1);
    if (reach < layout.stride || stride % whole == 0) continue;
    axes |= 1U << axis;
    straddles |= stride < layout.stride || reach >= whole;
    has_size_of_batch |= view.shape[axis] == layout.count;
  }
  if (!std::has_single_bit(axes)) {
    const bool is_scrambled = straddles && has_size_of_batch;
    return is_scrambled ? std::optional(Placement{.count = layout.count, .scrambled_axes = axes})
                        : std::nullopt;
  }
  const int axis = std::countr_zero(axes);
  const std::int64_t stride = view.strides[axis], size = view.shape[axis];
  if (!straddles) return stride % layout.stride == 0 ? std::optional(Placement{axis, 1, size}) : std::nullopt;
  if (layout.stride % stride != 0 || stride * size % whole != 0) return std::nullopt;
  return Placement{axis, layout.stride / stride, layout.count};
}

Layout layout_of(const TensorInfo& tensor, int axis, const Placement& placement) {
  return {tensor.strides[axis] * placement.inner, placement.count};
}

Layout row_major_layout(const TensorInfo& view, const Placement& placement) {
  Layout layout{placement.inner, placement.count};
  for (const std::int64_t size : view.shape.subspan(placement.axis + 1)) layout.stride *= size;
  return layout;
}

}  // namespace culprit::probes::mixed_samples
