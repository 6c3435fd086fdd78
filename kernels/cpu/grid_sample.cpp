#include "kernels/portable/grid_sample.h"

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

void run(Device& device, const GridSample& kernel) { portable::run(device, kernel); }
void run(Device& device, const GridSampleBackward& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
