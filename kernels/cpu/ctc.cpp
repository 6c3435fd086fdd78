#include "kernels/portable/ctc.h"

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

void run(Device& device, const CtcLoss& kernel) { portable::run(device, kernel); }
void run(Device& device, const CtcLossBackward& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
