#pragma once

#include <cupti.h>

#include <string_view>

namespace culprit::probes::cupti {

/// The address of a function of libcupti, which is opened on first use and stays open. A copy that the
/// process already has comes first, because two copies would fight over the subscription.
/// Throws Unavailable.
void* cupti_symbol(const char* name);
bool has_cupti_symbol(const char* name);

/// The same for the driver, which must be loaded already.
void* driver_symbol(const char* name);

/// Throws Unavailable, naming the call, unless it succeeded.
void check(CUptiResult result, std::string_view call);

}  // namespace culprit::probes::cupti

/// A CUPTI function with the type that its header gives it.
#define CULPRIT_CUPTI(function) reinterpret_cast<decltype(&(function))>(cupti_symbol(#function))
/// Calls one, and checks its result.
#define CULPRIT_CUPTI_CALL(function, ...) check(CULPRIT_CUPTI(function)(__VA_ARGS__), #function)
