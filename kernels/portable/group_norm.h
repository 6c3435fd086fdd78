// Group norm is a layer norm of each group, and then a weight and a bias for each channel.
#pragma once

#include "kernels/backend.h"

namespace culprit::kernels::portable {

void compose(Backend& backend, const GroupNorm& kernel);
void compose(Backend& backend, const GroupNormBackward& kernel);

template <class Device>
void run(Device& device, const GroupNorm& kernel) {
  compose(device.backend(), kernel);
}

template <class Device>
void run(Device& device, const GroupNormBackward& kernel) {
  compose(device.backend(), kernel);
}

}  // namespace culprit::kernels::portable
