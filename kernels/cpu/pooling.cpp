#include "kernels/portable/pooling.h"

#include "kernels/cpu/device.h"
#include "kernels/portable/resample.h"

namespace culprit::kernels::cpu {

void run(Device& device, const MaxPool& kernel) { portable::run(device, kernel); }
void run(Device& device, const MaxPoolBackward& kernel) { portable::run(device, kernel); }
void run(Device& device, const AvgPool& kernel) { portable::run(device, kernel); }
void run(Device& device, const Resample& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
