// Pinned host memory. Like CUDA's, it is not zeroed, and a forked child does not inherit it.
#pragma once

#include <ATen/core/CachingHostAllocator.h>

#include <memory>

namespace sim {

at::HostAllocator* pinned_allocator();

/// Keeps the allocation around `address` mapped, for a copy that is under way. Null unless that is pinned.
std::shared_ptr<void> hold_pinned(const void* address);

}  // namespace sim
