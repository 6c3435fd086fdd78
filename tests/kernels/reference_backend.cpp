#include "kernels/portable/portable.h"
#include "tests/kernels/harness.h"

namespace culprit::kernels::testing {
namespace {

using portable::Index;

/// Memory, and the three kernels that have no portable body, come from a CPU backend.
class ReferenceBackend final : public Backend {
 public:
  BackendInfo info() const override { return host_->info(); }
  bool is_host() const override { return true; }
  void* allocate(std::size_t bytes) override { return host_->allocate(bytes); }
  void release(void* memory, std::size_t bytes) noexcept override { host_->release(memory, bytes); }
  void upload(void* to, const void* from, std::size_t bytes) override { host_->upload(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { host_->download(to, from, bytes); }
  std::size_t reserve_bytes(const RnnLayer& layer) override { return portable::reserve_bytes(layer); }
  std::optional<RangeViolation> take_range_violation() override { return host_->take_range_violation(); }
  bool take_non_finite_flag() override { return std::exchange(flag_, 0) != 0; }

  void launch(const Kernel& kernel) override {
    std::visit(
        [&](const auto& chosen) {
          if constexpr (requires { portable::run(*this, chosen); }) {
            portable::run(*this, chosen);
          } else {
            host_->launch(kernel);
            host_->wait();
          }
        },
        kernel);
  }

  Backend& backend() { return *this; }
  int* non_finite_flag() { return &flag_; }

  /// Backwards, since a device promises no order.
  template <class Body>
  void for_each(Index count, Index /*cost*/, const Body& body) {
    while (count > 0) body(--count);
  }
  template <class Body>
  void for_each_row(Index rows, Index width, const Body& body) {
    for_each(rows, width, portable::Alone<Body>{body});
  }

 private:
  std::unique_ptr<Backend> host_ = make_cpu_backend(1);
  int flag_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace culprit::kernels::testing
