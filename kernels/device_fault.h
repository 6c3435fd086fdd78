#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace culprit::kernels {

/// CUDA's error number for a failed device-side assert. The driver and the runtime number errors alike.
inline constexpr int kDeviceAssert = 710;

/// The one kernel of ours that asserts. It records its first offender instead of trapping.
inline constexpr std::string_view kRangeCheckKernel = "culprit_check_range";

/// What a kernel did to cause this CUDA error, if it is one that kills the context. Otherwise empty.
constexpr std::string_view describe_fault(int error) {
  switch (error) {
    case 226: return "contained fault in peer memory or hardware";
    case 700: return "illegal address";
    case 702: return "launch timeout";
    case kDeviceAssert: return "device-side assert";
    case 714: return "hardware stack error";
    case 715: return "illegal instruction";
    case 716: return "misaligned address";
    case 717: return "invalid address space";
    case 718: return "invalid program counter";
    case 719: return "launch failure";
    case 721: return "tensor memory leak";
    default: return {};
  }
}

/// A kernel has trapped. The device's memory is lost, and every later call on its backend throws this too.
class DeviceFault : public std::runtime_error {
 public:
  explicit DeviceFault(int code)
      : std::runtime_error(std::string(describe_fault(code)) + " (CUDA error " + std::to_string(code) + ")"),
        error(code) {}

  int error;
};

}  // namespace culprit::kernels
