// A library with the name of PyTorch's, which launches a kernel of the same name as the fixtures' own.
#pragma once

namespace culprit::testing {

void launch_from_pytorch(bool fail);

}  // namespace culprit::testing
