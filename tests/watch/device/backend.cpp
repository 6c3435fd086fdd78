// PyTorch's interfaces to an accelerator: its streams and events, its allocators and its generator.

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "generator.h"
#include "launch.h"
#include "pinned.h"
#include "process.h"
#include "streams.h"

namespace sim {
namespace {

struct Event {
  Mark mark;
  bool is_captured = false;
};

Event& as_event(void* handle) { return *static_cast<Event*>(handle); }

c10::Stream as_stream(c10::StreamId id) { return c10::Stream(c10::Stream::UNSAFE, kDevice, id); }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kDevice.type(); }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  void uncheckedSetDevice(c10::Device) const noexcept override {}

  c10::Device getDevice() const override {
    refuse_bad_fork();
    return kDevice;
  }

  void setDevice(c10::Device device) const override {
    refuse_bad_fork();
    TORCH_CHECK(device.index() <= 0, "sim error: invalid device ordinal");
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    setDevice(device);
    return kDevice;
  }

  c10::Stream getStream(c10::Device) const override { return as_stream(current_stream); }
  c10::Stream getDefaultStream(c10::Device) const override { return as_stream(0); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    return getNewStream(device, 0);
  }
  bool isStreamCapturing(const c10::Stream& stream) const override { return is_capturing(stream.id()); }

  c10::Stream getNewStream(c10::Device, int) const override {
    initialize();
    static std::atomic<int> handed_out = 0;
    return as_stream(1 + handed_out++ % (kStreams - 1));
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    return as_stream(std::exchange(current_stream, stream.id()));
  }

  bool queryStream(const c10::Stream& stream) const override {
    refuse_during_capture();
    return has_landed(end_of(stream.id()));
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    refuse_during_capture();
    wait_for(end_of(stream.id()));
  }

  void synchronizeDevice(c10::DeviceIndex) const override {
    refuse_during_capture();
    wait_for(end_of_all_streams());
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    admit();
    if (*event == nullptr) *event = new Event;
    as_event(*event) = {end_of(stream.id()), is_capturing(stream.id())};
  }

  void block(void* event, const c10::Stream& stream) const override {
    if (event == nullptr) return;
    if (as_event(event).is_captured) join_capture(stream.id());
    order_after(as_event(event).mark, stream.id());
  }

  bool queryEvent(void* event) const override {
    if (event == nullptr) return true;
    refuse_during_capture();
    return has_landed(as_event(event).mark);
  }

  void synchronizeEvent(void* event) const override {
    if (event == nullptr) return;
    refuse_during_capture();
    wait_for(as_event(event).mark);
  }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return is_initialized(); }
  void init() const override { initialize(); }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  at::Device getDeviceFromPtr(void*) const override { return kDevice; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override { return default_generator(); }
  at::Generator getNewGenerator(c10::DeviceIndex) const override { return new_generator(); }
  bool isPinnedPtr(const void* address) const override { return hold_pinned(address) != nullptr; }
  at::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, std::size_t bytes) const override {
    resize(storage, bytes);
  }
};

[[maybe_unused]] const bool is_registered = [] {
  c10::impl::registerDeviceGuard(kDevice.type(), new Guard);
  c10::SetAllocator(kDevice.type(), device_allocator());
  at::setHostAllocator(kDevice.type(), pinned_allocator());
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  return true;
}();

}  // namespace
}  // namespace sim
