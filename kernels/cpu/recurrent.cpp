#include "kernels/portable/recurrent.h"

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

void run(Device& device, const Rnn& kernel) { portable::run(device, kernel); }
void run(Device& device, const RnnBackward& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
