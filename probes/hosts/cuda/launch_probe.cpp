#include "probes/hosts/cuda/launch_probe.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "kernels/device_fault.h"
#include "probes/hosts/cuda/cubin.h"

namespace culprit::probes::cupti {
namespace {

std::size_t key_of(std::string_view kernel) { return std::hash<std::string_view>()(kernel); }

/// NCCL's kernels spin until their peers start, which this very thread may be about to launch.
bool waits_for_peers(std::string_view kernel) { return kernel.find("nccl") != kernel.npos; }

}  // namespace

LaunchProbe::LaunchProbe(Sync sync) : sync_(sync), can_assert_{{key_of(kernels::kRangeCheckKernel), true}} {}

void LaunchProbe::on_module(std::string_view cubin) {
  const std::vector<CubinKernel> kernels = read_cubin(cubin);
  const std::scoped_lock lock(mutex_);
  // A launch does not say which module it is from, and two may use one name.
  for (const CubinKernel& kernel : kernels) can_assert_[key_of(kernel.name)] |= kernel.can_assert;
}

bool LaunchProbe::can_assert(const std::string& kernel) const {
  const auto known = can_assert_.find(key_of(kernel));
  return known == can_assert_.end() || known->second;
}

void LaunchProbe::on_capture_start(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  capturing_.push_back(stream);
}

void LaunchProbe::on_capture_end(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  if (const auto open = std::ranges::find(capturing_, stream); open != capturing_.end()) {
    capturing_.erase(open);
  }
}

LaunchProbe::Moment LaunchProbe::on_launch(Launch launch) {
  const std::scoped_lock lock(mutex_);
  const bool only_recorded = std::ranges::count(capturing_, launch.stream) > 0;
  ++clock_;
  if (!only_recorded) running_.push_back({.launch = std::move(launch), .started = clock_});
  if (running_.size() > kRemembered) forget_oldest();
  return clock_;
}

void LaunchProbe::forget_oldest() {
  const Running oldest = std::move(running_.front());
  running_.pop_front();
  const auto next = std::ranges::find(running_, oldest.launch.stream,
                                      [](const Running& other) { return other.launch.stream; });
  if (next == running_.end()) return;
  next->follows_forgotten = true;
  next->forgotten_can_assert = oldest.forgotten_can_assert || can_assert(oldest.launch.kernel);
}

bool LaunchProbe::on_queued(Moment launch) {
  const std::scoped_lock lock(mutex_);
  const auto entry = std::ranges::find(running_.rbegin(), running_.rend(), launch, &Running::started);
  if (entry == running_.rend()) return false;
  entry->queued = ++clock_;
  // A wait would spoil a capture, which other streams can join unseen.
  if (!capturing_.empty() || waits_for_peers(entry->launch.kernel)) return false;
  // Decided only now, because a lazily loaded module arrives inside its first launch.
  return sync_ == Sync::All || can_assert(entry->launch.kernel);
}

void LaunchProbe::on_refused(Moment launch) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(running_, [&](const Running& entry) { return entry.started == launch; });
}

LaunchProbe::Moment LaunchProbe::now() {
  const std::scoped_lock lock(mutex_);
  return ++clock_;
}

void LaunchProbe::on_idle(const Stream& stream, Moment since) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(running_, [&](const Running& entry) {
    const Stream& its = entry.launch.stream;
    const bool covered = stream.handle != nullptr ? its == stream : its.context == stream.context;
    return covered && entry.queued != 0 && entry.queued < since;
  });
}

std::optional<Trap> LaunchProbe::on_fault(int error, Moment during) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(trapped_, true)) return std::nullopt;

  const auto asserts = [&](const Running& entry) { return can_assert(entry.launch.kernel); };
  const bool only_asserting = error == kernels::kDeviceAssert && std::ranges::any_of(running_, asserts);
  const bool some_forgotten = std::ranges::any_of(
      running_, only_asserting ? &Running::forgotten_can_assert : &Running::follows_forgotten);
  if (only_asserting) std::erase_if(running_, std::not_fn(asserts));

  Trap trap{.error = error, .exact = running_.size() == 1 && !some_forgotten};
  trap.at_launch = trap.exact && running_.front().started == during;
  for (Running& entry : running_) trap.suspects.push_back(std::move(entry.launch));
  running_.clear();
  return trap;
}

}  // namespace culprit::probes::cupti
