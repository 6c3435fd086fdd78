#include "probes/hosts/cuda/launch_probe.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "kernels/device_fault.h"
#include "probes/hosts/cuda/cubin.h"

namespace culprit::probes::cupti {

LaunchProbe::LaunchProbe(Sync sync, std::function<Launcher()> find_launcher)
    : sync_(sync), find_launcher_(std::move(find_launcher)) {}

void LaunchProbe::on_module(std::string_view cubin) {
  const std::vector<CubinKernel> kernels = read_cubin(cubin);
  const std::scoped_lock lock(mutex_);
  for (const CubinKernel& kernel : kernels) catalog_.declare(kernel.name, kernel.can_assert);
}

/// A wait after a graph could name only the whole graph, and would end the overlap that it is there for.
bool LaunchProbe::is_left_to_adapter(const KnownKernel& kernel) const {
  return has_adapter_ && (kernel.maker == KnownKernel::Maker::PyTorch || kernel.name.empty());
}

/// The adapter cannot see into a compiled kernel. But most models have a few that index in every step, and
/// each wait leaves the device idle for milliseconds.
bool LaunchProbe::is_rationed(const KnownKernel& kernel) const {
  return has_adapter_ && sync_ == Sync::Asserts && kernel.maker == KnownKernel::Maker::Inductor;
}

bool LaunchProbe::deserves_wait(const KnownKernel& kernel) const {
  // A wait would spoil a capture, which other streams can join unseen.
  if (!capturing_.empty() || kernel.waits_for_others) return false;
  if (sync_ == Sync::All) return true;
  if (!kernel.can_assert || is_left_to_adapter(kernel)) return false;
  return !is_rationed(kernel) || saved_launches_ >= kLaunchesForAWait;
}

LaunchProbe::Odds LaunchProbe::odds_of(const Running& entry) const {
  const KnownKernel& kernel = *entry.kernel;
  if (!kernel.can_assert) return Odds::None;
  const bool is_excused = kernel.waits_for_others || is_left_to_adapter(kernel);
  return is_excused && !entry.waited_for ? Odds::Remote : Odds::Real;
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

LaunchProbe::Start LaunchProbe::on_launch(const void* handle, const char* name, const Stream& stream,
                                          std::any origin) {
  std::unique_lock lock(mutex_);
  KernelCatalog::Entry kernel = catalog_.find(handle, name);
  if (!kernel) {
    lock.unlock();  // It takes the loader's lock.
    const Launcher launcher = find_launcher_();
    lock.lock();
    has_adapter_ |= launcher.has_adapter;
    kernel = catalog_.add(handle, name, launcher.is_pytorch);
  }
  Start start{++clock_};
  const bool only_recorded = std::ranges::count(capturing_, stream) > 0;
  if (only_recorded) return start;

  saved_launches_ = std::min(saved_launches_ + 1, kMostSavedWaits * kLaunchesForAWait);
  const bool waited_for = deserves_wait(*kernel);
  start.wait_first =
      waited_for && has_adapter_ && std::ranges::any_of(running_, [&](const Running& entry) {
        return entry.stream == stream && std::max(odds_of(entry), entry.forgotten_odds) != Odds::None;
      });
  running_.push_back({.kernel = std::move(kernel),
                      .stream = stream,
                      .origin = std::move(origin),
                      .started = start.moment,
                      .waited_for = waited_for});
  if (running_.size() > kRemembered) forget_oldest();
  return start;
}

void LaunchProbe::forget_oldest() {
  const Running& oldest = running_.front();
  const auto next = std::ranges::find(running_.begin() + 1, running_.end(), oldest.stream, &Running::stream);
  if (next != running_.end()) {
    next->follows_forgotten = true;
    next->forgotten_odds = std::max(oldest.forgotten_odds, odds_of(oldest));
  }
  running_.pop_front();
}

bool LaunchProbe::on_queued(Moment launch) {
  const std::scoped_lock lock(mutex_);
  const auto entry = std::ranges::find(running_.rbegin(), running_.rend(), launch, &Running::started);
  if (entry == running_.rend()) return false;
  entry->queued = ++clock_;
  KnownKernel& kernel = *entry->kernel;
  const bool could_assert = kernel.can_assert;
  catalog_.settle(kernel);
  // Its module may have arrived meanwhile, or a capture have begun.
  if (entry->waited_for || kernel.can_assert != could_assert) entry->waited_for = deserves_wait(kernel);
  if (entry->waited_for && is_rationed(kernel)) saved_launches_ -= kLaunchesForAWait;
  return entry->waited_for;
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
    const Stream& its = entry.stream;
    const bool covered = stream.handle != nullptr ? its == stream : its.context == stream.context;
    return covered && entry.queued != 0 && entry.queued < since;
  });
}

std::optional<Trap> LaunchProbe::on_fault(int error, Moment during) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(trapped_, true)) return std::nullopt;

  // A launch that can assert, and whose own wait has failed, is far likelier than those left to run on.
  const auto awaited = std::ranges::find(running_, during, &Running::started);
  const bool has_prime_suspect = awaited != running_.end() && awaited->queued != 0 && awaited->waited_for &&
                                 odds_of(*awaited) == Odds::Real;
  const Odds least = has_prime_suspect ? Odds::Real : Odds::Remote;
  const auto asserts = [&](const Running& entry) { return odds_of(entry) >= least; };
  const bool only_asserting = error == kernels::kDeviceAssert && std::ranges::any_of(running_, asserts);
  const bool some_forgotten = std::ranges::any_of(running_, [&](const Running& entry) {
    return only_asserting ? entry.forgotten_odds >= least : entry.follows_forgotten;
  });
  if (only_asserting) std::erase_if(running_, std::not_fn(asserts));

  Trap trap{.error = error, .exact = running_.size() == 1 && !some_forgotten};
  trap.at_launch = trap.exact && running_.front().started == during;
  for (Running& entry : running_) trap.suspects.push_back({entry.kernel->name, std::move(entry.origin)});
  running_.clear();
  return trap;
}

}  // namespace culprit::probes::cupti
