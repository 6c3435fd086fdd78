// The other side of a make-believe libcupti: what a driver, or a test, tells it.
#pragma once

#include <cupti.h>

#include <cstdint>

namespace culprit::testing {

/// Passes an event to the subscriber, if it has asked for such events.
void emit_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data);

/// Keeps an activity record until the next flush, which delivers the newest first.
void emit_kernel_run(const char* name, std::uint32_t correlation);

}  // namespace culprit::testing
