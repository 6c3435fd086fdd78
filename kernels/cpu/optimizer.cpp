#include "kernels/portable/optimizer.h"

#include "kernels/cpu/device.h"

namespace culprit::kernels::cpu {

void run(Device& device, const SgdUpdate& kernel) { portable::run(device, kernel); }
void run(Device& device, const AdamUpdate& kernel) { portable::run(device, kernel); }
void run(Device& device, const RmspropUpdate& kernel) { portable::run(device, kernel); }
void run(Device& device, const AdadeltaUpdate& kernel) { portable::run(device, kernel); }
void run(Device& device, const AdagradUpdate& kernel) { portable::run(device, kernel); }

}  // namespace culprit::kernels::cpu
