#include "kernels/cpu/device.h"
#include "kernels/portable/group_norm.h"
#include "kernels/portable/layer_norm.h"

namespace culprit::kernels::cpu {

void run(Device& device, const LayerNorm& kernel) { portable::run(device, kernel); }
void run(Device& device, const LayerNormBackward& kernel) { portable::run(device, kernel); }
void run(Device& device, const GroupNorm& kernel) { portable::run(device, kernel); }
void run(Device& device, const GroupNormBackward& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
