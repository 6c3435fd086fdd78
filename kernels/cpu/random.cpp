#include "kernels/portable/random.h"

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

void run(Device& device, const Random& kernel) { portable::run(device, kernel); }
void run(Device& device, const Dropout& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
