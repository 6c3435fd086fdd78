#include "probes/hosts/cuda/subscription.h"

#include <atomic>

#include "kernels/device_fault.h"
#include "probes/hosts/cuda/binding/activity.h"
#include "probes/hosts/cuda/binding/driver_call.h"
#include "probes/hosts/cuda/binding/library.h"

namespace culprit::probes::cupti {
namespace {

using Kind = DriverCall::Kind;
using Moment = LaunchProbe::Moment;

/// Set during the probe's own wait, which CUPTI may report like any other call.
thread_local bool waiting = false;

bool is_fault(CUresult result) { return !kernels::describe_fault(result).empty(); }

CUpti_SubscriberHandle claim(CUpti_CallbackFunc callback, void* data) {
  CUpti_SubscriberHandle handle = nullptr;
  char rival[CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN + 1] = {};
  CUpti_SubscriberParams parameters{.structSize = CUpti_SubscriberParams_STRUCT_SIZE,
                                    .subscriberName = "culprit",
                                    .oldSubscriberName = rival,
                                    .oldSubscriberSize = CUPTI_OLD_SUBSCRIBER_NAME_MIN_LEN};
  const CUptiResult result = has_cupti_symbol("cuptiSubscribe_v2")
                                 ? CULPRIT_CUPTI(cuptiSubscribe_v2)(&handle, callback, data, &parameters)
                                 : CULPRIT_CUPTI(cuptiSubscribe)(&handle, callback, data);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw Unavailable(std::string("CUPTI is in use by ") + (rival[0] != '\0' ? rival : "another tool"));
  }
  check(result, "cuptiSubscribe");
  return handle;
}

class CuptiSubscription final : public Subscription {
 public:
  CuptiSubscription(Listener& listener, Sync sync)
      : listener_(listener),
        probe_(sync, [&listener] { return listener.find_launcher(); }),
        handle_(claim(on_callback, this), CULPRIT_CUPTI(cuptiUnsubscribe)) {
    CULPRIT_CUPTI_CALL(cuptiEnableCallback, 1, handle_.get(), CUPTI_CB_DOMAIN_RESOURCE,
                       CUPTI_CBID_RESOURCE_MODULE_LOADED);
    // All of the driver, since any call may be the first to notice a trap. The runtime's calls end up there.
    CULPRIT_CUPTI_CALL(cuptiEnableDomain, 1, handle_.get(), CUPTI_CB_DOMAIN_DRIVER_API);
    // Unchecked, as is the next: an early CUPTI 12 lacks some of these, and the probe works without them.
    for (const CUpti_CallbackId id : host_only_calls())
      CULPRIT_CUPTI(cuptiEnableCallback)(0, handle_.get(), CUPTI_CB_DOMAIN_DRIVER_API, id);
    CULPRIT_CUPTI(cuptiEnableDomain)(1, handle_.get(), CUPTI_CB_DOMAIN_STATE);
  }

  void record_kernel_runs() override { activity_.emplace(listener_); }

  void flush() override {
    if (activity_) activity_->flush();
  }

 private:
  static void CUPTIAPI on_callback(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                   const void* data) noexcept {
    auto& subscription = *static_cast<CuptiSubscription*>(self);
    if (subscription.lost_) return;
    try {
      subscription.dispatch(domain, id, data);
    } catch (const std::exception& error) {
      subscription.give_up(error.what());
    }
  }

  void give_up(const char* reason) noexcept {
    if (lost_.exchange(true)) return;
    try {
      listener_.on_lost(reason);
    } catch (const std::exception&) {
      // No one is left to tell, and the program must go on.
    }
  }

  void dispatch(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && !waiting) {
      const auto& call = *static_cast<const CUpti_CallbackData*>(data);
      if (call.callbackSite == CUPTI_API_ENTER) {
        on_enter(decode(id, call), call);
      } else {
        on_exit(decode(id, call), call);
      }
    } else if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
      const auto* module = static_cast<const CUpti_ModuleResourceData*>(
          static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor);
      if (module != nullptr && module->pCubin != nullptr)
        probe_.on_module({module->pCubin, module->cubinSize});
    } else if (domain == CUPTI_CB_DOMAIN_STATE && id == CUPTI_CBID_STATE_FATAL_ERROR) {
      const char* message = static_cast<const CUpti_StateData*>(data)->notification.message;
      throw Unavailable(std::string("CUPTI shut itself down: ") +
                        (message != nullptr ? message : "fatal error"));
    }
  }

  void on_enter(const DriverCall& call, const CUpti_CallbackData& data) {
    Moment moment = 0;
    if (call.kind == Kind::Kernel || call.kind == Kind::Graph) {
      moment = start_launch(call, data);
    } else if (call.kind == Kind::Wait) {
      moment = probe_.now();
    } else if (call.kind == Kind::BeginCapture) {
      probe_.on_capture_start(call.stream);
    }
    if (data.correlationData != nullptr) *data.correlationData = moment;
  }

  Moment start_launch(const DriverCall& call, const CUpti_CallbackData& data) {
    // The name holds garbage in any call but a kernel's launch.
    const char* name = call.kind == Kind::Graph ? "" : data.symbolName;
    const auto [moment, wait_first] =
        probe_.on_launch(call.function, name != nullptr ? name : "an unnamed kernel", call.stream,
                         listener_.on_launch(data.correlationId));
    if (!wait_first) return moment;
    if (const CUresult result = wait(call.stream); is_fault(result)) {
      probe_.on_refused(moment);
      report_if_fault(result, 0);
    }
    return moment;
  }

  void on_exit(const DriverCall& call, const CUpti_CallbackData& data) {
    if (data.functionReturnValue == nullptr) return;
    const CUresult result = *static_cast<const CUresult*>(data.functionReturnValue);
    const Moment entered = data.correlationData != nullptr ? *data.correlationData : 0;
    if (report_if_fault(result, entered)) return;

    const bool succeeded = result == CUDA_SUCCESS;
    switch (call.kind) {
      case Kind::Kernel:
      case Kind::Graph:
        if (!succeeded) probe_.on_refused(entered);
        if (succeeded && probe_.on_queued(entered)) report_if_fault(wait(call.stream), entered);
        break;
      case Kind::Wait:
        if (succeeded) probe_.on_idle(call.stream, entered);
        break;
      case Kind::BeginCapture:
        if (!succeeded) probe_.on_capture_end(call.stream);
        break;
      case Kind::EndCapture:
        // A capture that failed is over too, unless the wrong thread tried to end it.
        if (result != CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD) probe_.on_capture_end(call.stream);
        break;
      case Kind::Other: break;
    }
  }

  /// Synchronising is the one thing that a callback may ask of CUDA.
  CUresult wait(const Stream& stream) {
    static const auto synchronize =
        reinterpret_cast<decltype(&cuStreamSynchronize)>(driver_symbol("cuStreamSynchronize"));
    const Moment since = probe_.now();
    listener_.before_wait();
    waiting = true;
    const CUresult result = synchronize(static_cast<CUstream>(const_cast<void*>(stream.handle)));
    waiting = false;
    listener_.after_wait();
    if (result == CUDA_SUCCESS) probe_.on_idle(stream, since);
    return result;
  }

  bool report_if_fault(CUresult result, Moment during) {
    if (!is_fault(result)) return false;
    if (std::optional<Trap> trap = probe_.on_fault(result, during)) listener_.on_trap(std::move(*trap));
    return true;
  }

  Listener& listener_;
  LaunchProbe probe_;
  std::atomic<bool> lost_ = false;
  std::unique_ptr<CUpti_Subscriber_st, decltype(&cuptiUnsubscribe)> handle_;
  std::optional<ActivityRecorder> activity_;
};

}  // namespace

std::unique_ptr<Subscription> subscribe(Listener& listener, Sync sync) {
  return std::make_unique<CuptiSubscription>(listener, sync);
}

}  // namespace culprit::probes::cupti
