#include "probes/core/loss_shapes.h"

namespace culprit::probes {

std::vector<change::Any> squeeze_to_fit(const Op& loss, const Shape& first, const Shape& second) {
  const bool takes_classes = loss.has(kClassLoss);
  const std::size_t place = first.size() > second.size() && !takes_classes ? 0 : 1;
  const Shape &longer = place == 0 ? first : second, &other = place == 0 ? second : first;
  for (std::size_t axis = longer.size(); axis-- > 1;) {
    Shape squeezed = longer;
    squeezed.erase(squeezed.begin() + axis);
    if (longer[axis] != 1 || (takes_classes ? longer.size() != other.size() : squeezed != other)) continue;
    return {change::WrapOperand{"drop the axis of size 1 from {}", change::At::Symptom, place,
                                fmt::format("{{}}.squeeze({})", axis)}};
  }
  return {};
}

}  // namespace culprit::probes
