#include "kernels/portable/softmax.h"

#include "kernels/cpu/device.h"
#include "kernels/portable/cross_entropy.h"

namespace culprit::kernels::cpu {

void run(Device& device, const Softmax& kernel) { portable::run(device, kernel); }
void run(Device& device, const SoftmaxBackward& kernel) { portable::run(device, kernel); }
void run(Device& device, const CrossEntropy& kernel) { portable::run(device, kernel); }
void run(Device& device, const CrossEntropyBackward& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
