#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <memory>
#include <new>
#include <stdexcept>
#include <string>

namespace culprit::kernels::cuda {

class OutOfDeviceMemory : public std::bad_alloc {
 public:
  /// `need` is what was asked for, such as "2.0 GiB".
  explicit OutOfDeviceMemory(const std::string& need);
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // A string that copies without throwing.
};

/// As a default argument, the place of the call. clang-tidy 14 cannot read std::source_location.
struct Caller {
  explicit Caller(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}

  const char* file;
  int line;
};

/// Whether the fault is in the installation. Most of these are in the category NOT_SUPPORTED.
bool means_broken_cudnn(cudnnStatus_t result);

/// Throws DeviceFault if a kernel has trapped, OutOfDeviceMemory, GpuUnavailable for a broken cuDNN, or
/// std::runtime_error with the call's place.
void check(cudaError_t result, Caller where = Caller());
void check(cublasStatus_t result, Caller where = Caller());
void check(cudnnStatus_t result, Caller where = Caller());

/// Releases a handle and ignores the result, since after a trap every call fails.
template <auto destroy>
struct Destroy {
  void operator()(auto* handle) const { destroy(handle); }
};

/// Owns a handle. `create` is the library's function that makes one, and the arguments follow the handle.
template <class Handle, auto destroy>
class Owned {
 public:
  template <class Create, class... Arguments>
  explicit Owned(Create create, Arguments... arguments) {
    Handle handle = nullptr;
    check(create(&handle, arguments...));
    owner_.reset(handle);
  }

  operator Handle() const { return owner_.get(); }

 private:
  std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>> owner_;
};

}  // namespace culprit::kernels::cuda
