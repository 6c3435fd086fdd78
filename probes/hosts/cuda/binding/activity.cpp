#include "probes/hosts/cuda/binding/activity.h"

#include <chrono>
#include <cstdlib>

#include "probes/hosts/cuda/binding/library.h"

namespace culprit::probes::cupti {
namespace {

constexpr std::size_t kBufferBytes = 4 << 20;

/// The records of API calls go unread, but without them CUPTI need not give launches a correlation id.
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_DRIVER,
                                         CUPTI_ACTIVITY_KIND_RUNTIME};

// The buffer callbacks take no user data, and cannot be unregistered.
std::mutex audience_mutex;
Listener* audience = nullptr;

void set_audience(Listener* listener) {
  const std::scoped_lock lock(audience_mutex);
  audience = listener;
}

std::uint64_t CUPTIAPI steady_time() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void CUPTIAPI lend_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* max_records) {
  *buffer = static_cast<std::uint8_t*>(std::malloc(kBufferBytes));
  *size = *buffer != nullptr ? kBufferBytes : 0;
  *max_records = 0;
}

KernelRun to_run(const CUpti_ActivityKernel10& record) {
  return {.kernel = record.name != nullptr ? record.name : "",
          .correlation = record.correlationId,
          .stream = record.streamId,
          .start = static_cast<std::int64_t>(record.start),
          .end = static_cast<std::int64_t>(record.end)};
}

void CUPTIAPI read_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                          std::size_t /*size*/, std::size_t valid_bytes) {
  const std::unique_ptr<std::uint8_t, decltype(&std::free)> owner(buffer, std::free);
  const std::scoped_lock lock(audience_mutex);
  if (audience == nullptr) return;
  try {
    const auto next_record = CULPRIT_CUPTI(cuptiActivityGetNextRecord);
    for (CUpti_Activity* record = nullptr; next_record(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) {
      if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
      audience->on_kernel_run(to_run(*reinterpret_cast<const CUpti_ActivityKernel10*>(record)));
    }
  } catch (const std::exception&) {
    // Nothing may be thrown into CUPTI, and the timeline counts the runs that it misses.
  }
}

}  // namespace

ActivityRecorder::ActivityRecorder(Listener& listener) {
  // Releases add fields at the end of the kernel record, but a major one may move those that we read.
  constexpr std::uint32_t kPerMajor = 10000;
  if (const std::uint32_t version = library_version(); version / kPerMajor != CUPTI_API_VERSION / kPerMajor) {
    throw Unavailable("the activity records of CUPTI version " + std::to_string(version) + " are not known");
  }
  CULPRIT_CUPTI_CALL(cuptiActivityRegisterTimestampCallback, steady_time);
  CULPRIT_CUPTI_CALL(cuptiActivityRegisterCallbacks, lend_buffer, read_buffer);
  for (const CUpti_ActivityKind kind : kKinds) CULPRIT_CUPTI_CALL(cuptiActivityEnable, kind);
  set_audience(&listener);
}

ActivityRecorder::~ActivityRecorder() {
  set_audience(nullptr);
  // These fail if CUPTI has shut itself down, which does the same job.
  for (const CUpti_ActivityKind kind : kKinds) CULPRIT_CUPTI(cuptiActivityDisable)(kind);
}

void ActivityRecorder::flush() {
  // Forced, or the record that a trap left unfinished would hold back its whole buffer.
  CULPRIT_CUPTI_CALL(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

}  // namespace culprit::probes::cupti
