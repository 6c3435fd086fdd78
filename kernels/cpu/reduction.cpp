#include "kernels/portable/reduction.h"

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

void run(Device& device, const Reduce& kernel) { portable::run(device, kernel); }
void run(Device& device, const ArgReduce& kernel) { portable::run(device, kernel); }
void run(Device& device, const Cumulate& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
