#include "tests/cuda/fakes/cupti.h"

#include <algorithm>
#include <set>
#include <vector>

namespace {

struct State {
  CUpti_CallbackFunc callback = nullptr;
  void* user_data = nullptr;
  std::set<CUpti_CallbackDomain> domains;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> callbacks, disabled;

  std::set<CUpti_ActivityKind> kinds;
  CUpti_TimestampCallbackFunc clock = nullptr;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::vector<CUpti_ActivityKernel10> records;
} state;

}  // namespace

void culprit::testing::emit_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (state.disabled.contains({domain, id})) return;
  if (state.domains.contains(domain) || state.callbacks.contains({domain, id})) {
    state.callback(state.user_data, domain, id, data);
  }
}

void culprit::testing::emit_kernel_run(const char* name, std::uint32_t correlation) {
  if (!state.kinds.contains(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) return;
  state.records.push_back({.kind = CUPTI_ACTIVITY_KIND_DRIVER, .correlationId = correlation});
  state.records.push_back({.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                           .start = state.clock(),
                           .end = state.clock() + 1,
                           .correlationId = correlation,
                           .name = name});
}

CUptiResult cuptiGetVersion(std::uint32_t* version) {
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc callback,
                              void* user_data, CUpti_SubscriberParams* parameters) {
  if (state.callback != nullptr || std::getenv("FAKE_CUPTI_TAKEN") != nullptr) {
    strncpy(parameters->oldSubscriberName, "a profiler", parameters->oldSubscriberSize);
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  }
  state = {callback, user_data};
  *subscriber = reinterpret_cast<CUpti_SubscriberHandle>(&state);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*subscriber*/) {
  state = {};
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(std::uint32_t /*enable*/, CUpti_SubscriberHandle /*subscriber*/,
                              CUpti_CallbackDomain domain) {
  state.domains.insert(domain);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(std::uint32_t enable, CUpti_SubscriberHandle /*subscriber*/,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  (enable != 0 ? state.callbacks : state.disabled).emplace(domain, id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  state.clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  state.request = request;
  state.complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  state.kinds.insert(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  state.kinds.erase(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(std::uint32_t /*flags*/) {
  std::uint8_t* buffer = nullptr;
  std::size_t size = 0;
  std::size_t max_records = 0;
  state.request(&buffer, &size, &max_records);
  std::ranges::reverse_copy(state.records, reinterpret_cast<CUpti_ActivityKernel10*>(buffer));
  state.complete(nullptr, 0, buffer, size, state.records.size() * sizeof(CUpti_ActivityKernel10));
  state.records.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t size, CUpti_Activity** record) {
  std::uint8_t* next =
      *record == nullptr ? buffer : reinterpret_cast<std::uint8_t*>(*record) + sizeof(CUpti_ActivityKernel10);
  if (next >= buffer + size) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}
