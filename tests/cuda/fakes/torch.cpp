#include "tests/cuda/fakes/torch.h"

#include "tests/cuda/fakes/driver.h"

void culprit::testing::launch_from_pytorch(bool fail) {
  driver::launch("asserting", fail ? CUDA_ERROR_ASSERT : CUDA_SUCCESS);
}
