#include "taint.h"

#include <deque>

#include "graph.h"
#include "harm.h"

namespace culprit::adapter::taint {
namespace {

constexpr std::size_t kJournalLength = 4096;
constexpr std::size_t kFewOperands = 8;
constexpr std::size_t kMaxDead = 64;

enum class Role : std::uint8_t {
  Made,
  Written,
  Parameter,
  Statistic,
  Found,  ///< An input that no op was seen to make.
  Loss,
  Sent,
};

struct Check {
  WeakStorage storage;
  Reading reading;
  Role role;
  bool fills_storage, needs_gradient, is_scalar;
  at::ScalarType dtype;
  at::Tensor tensor;  ///< Only while it is on the host and unchanged since the reading.
};

struct Entry {
  Call call;  ///< Without tensors, if it had to wait.
  std::vector<WeakStorage> sources;
  std::vector<Check> checks;
  std::shared_ptr<Origin> origin;  ///< The one to use if the values prove to be new.
};

struct Tracker {
  ska::flat_hash_map<StorageId, Taint> taints;
  std::deque<Entry> journal;
  /// Storages on a device whose every change has been checked. Others are checked when an op reads them.
  ska::flat_hash_map<StorageId, WeakStorage> followed;
  std::size_t sweep_at = kMaxDead;
};

Tracker& tracker = *new Tracker;

template <class Map, class IsDead>
void erase_where(Map& map, IsDead is_dead) {
  for (auto entry = map.begin(); entry != map.end();)
    entry = is_dead(entry->second) ? map.erase(entry) : ++entry;
}

void forget_dead_taints() {
  erase_where(tracker.taints, [](const Taint& taint) { return taint.storage.expired(); });
  tracker.sweep_at = kMaxDead + 2 * tracker.taints.size();
}

Check check_of(const at::Tensor& tensor, Role role, Reading reading) {
  if (!on_host(tensor) && role != Role::Sent && (role != Role::Found || fills_storage(tensor))) {
    tracker.followed.emplace(storage_of(tensor), weak_storage_of(tensor));
  }
  return {weak_storage_of(tensor),
          std::move(reading),
          role,
          fills_storage(tensor),
          tensor.requires_grad(),
          tensor.numel() == 1,
          tensor.scalar_type(),
          on_host(tensor) ? tensor : at::Tensor()};
}

/// Whether an operand is non-finite where the result first is. Unknown, and so true, unless their shapes
/// agree.
bool shares_first_fault(const at::Tensor& operand, const at::Tensor& result) {
  if (operand.sizes() != result.sizes()) return true;
  const Unobserved unobserved;
  return !std::isfinite(operand.reshape(-1)[first_non_finite(result)].item<double>());
}

/// Of the tainted inputs, the one most likely to have spoiled a result: a value like the result's before an
/// unlike one, an accident before a mask, and the older before the newer.
const Taint* parent_of(const Entry& entry, const Check& check) {
  std::vector<const Taint*> suspects;
  for (const WeakStorage& source : entry.sources) {
    if (const Taint* taint = of(source._unsafe_get_target())) suspects.push_back(taint);
  }
  if (suspects.empty()) return nullptr;
  // An op on lists treats each of their tensors apart.
  const Taint* own = of(check.storage._unsafe_get_target());
  if (entry.sources.size() > kFewOperands && std::ranges::count(suspects, own) != 0) return own;
  const bool disputed =
      entry.call.operands.size() <= kFewOperands &&
      std::ranges::any_of(suspects, [&](auto* other) { return other->origin != suspects[0]->origin; });
  const auto rank = [&](const Taint* taint) {
    const bool elsewhere =
        disputed && check.tensor.defined() && std::ranges::any_of(entry.call.operands, [&](auto& operand) {
          return storage_of(operand.tensor) == taint->storage._unsafe_get_target() &&
                 !shares_first_fault(operand.tensor, check.tensor);
        });
    return std::tuple(elsewhere, std::isnan(taint->value) != std::isnan(check.reading.value()),
                      taint->origin->is_deliberate, taint->origin->moment);
  };
  return *std::ranges::min_element(suspects, {}, rank);
}

Taint new_taint(const Entry& entry, const Check& check) {
  const double value = check.reading.value();
  const Call& call = entry.call;
  Taint taint{.storage = check.storage,
              .value = value,
              .site = call.site,
              .needs_gradient = check.needs_gradient,
              .is_scalar = check.is_scalar,
              .moment = call.moment};
  taint.is_written =
      check.role == Role::Written || check.role == Role::Parameter || check.role == Role::Statistic;
  const Taint* parent = parent_of(entry, check);
  const bool turns_to_nan = parent != nullptr && std::isnan(value) && !std::isnan(parent->value);
  // The -inf of a mask is as it should be. The fault lies with the op that cannot cope with it.
  const bool trips_on_mask = turns_to_nan && parent->origin->is_deliberate && parent->origin->value < 0;
  if (parent != nullptr && !trips_on_mask) {
    taint.origin = parent->origin;
    taint.became_nan = turns_to_nan ? call.site : parent->became_nan;
    return taint;
  }
  const bool is_stranger = check.role == Role::Found || check.role == Role::Loss || check.role == Role::Sent;
  const std::shared_ptr<Origin> origin =
      entry.origin  ? entry.origin
      : is_stranger ? stranger_in(check.storage, call.site, call.moment)
                    : born_in(call, check.tensor.defined() ? &check.tensor : nullptr);
  origin->value = value;
  origin->dtype = check.dtype;
  if (trips_on_mask) origin->mask = parent->origin->site;
  taint.origin = origin;
  return taint;
}

void apply(const Entry& entry, const Check& check) {
  const StorageId storage = check.storage._unsafe_get_target();
  const Site& site = entry.call.site;
  const double value = check.reading.value();
  if (check.role == Role::Parameter) harm::note_update(storage, value, site);
  if (std::isfinite(value)) {
    if (check.fills_storage) tracker.taints.erase(storage);
    if (check.role == Role::Loss) harm::note_finite_loss(storage, entry.call.moment);
    return;
  }
  const Taint* old = of(storage);
  const bool got_worse = old == nullptr || (std::isnan(value) && !std::isnan(old->value));
  const bool only_looks = check.role == Role::Found || check.role == Role::Loss || check.role == Role::Sent;
  if (old == nullptr || !only_looks) {
    Taint taint = new_taint(entry, check);
    taint.is_swept = !got_worse && old->is_swept;
    tracker.taints.erase(storage);
    tracker.taints.emplace(storage, std::move(taint));
  }
  const Taint taint = *of(storage);
  const bool is_state = check.role == Role::Parameter || check.role == Role::Statistic;
  if (check.role == Role::Loss) harm::in_loss(taint, site);
  if (check.role == Role::Sent) harm::leaves_process(taint, site);
  if (got_worse && (is_state || (taint.is_written && site.has(kLoading)))) harm::in_state(taint);
}

void apply(const Entry& entry) {
  for (const WeakStorage& source : entry.sources) {
    if (const Taint* taint = of(source._unsafe_get_target())) harm::note_read(*taint, entry.call.site);
  }
  for (const Check& check : entry.checks) apply(entry, check);
  if (tracker.taints.size() > tracker.sweep_at && tracker.journal.empty()) forget_dead_taints();
}

void submit(Entry entry) {
  const auto is_ready = [](const Check& check) { return check.reading.is_ready(); };
  if (tracker.journal.empty() && std::ranges::all_of(entry.checks, is_ready)) return apply(entry);
  if (saves_repros && !entry.origin && !entry.call.operands.empty()) {
    entry.origin = born_in(entry.call, nullptr);
    entry.origin->kept = named_operands(entry.call);
  }
  entry.call.operands.clear();
  entry.call.results.clear();
  for (Check& check : entry.checks) check.tensor.reset();
  tracker.journal.push_back(std::move(entry));
  if (tracker.journal.size() >= kJournalLength) catch_up();
}

/// Checks a tensor that the program has in hand, as opposed to one that an op has just made.
void look_at(const at::Tensor& tensor, Role role, const Site& site,
             std::shared_ptr<Origin> origin = nullptr) {
  if (!is_real(tensor)) return;
  if (const Forward* forward = role == Role::Sent ? nullptr : graph::forward_of(tensor);
      !origin && forward != nullptr && forward->site.has(kCompiled)) {
    origin = std::make_shared<Origin>(
        Origin{.kind = "compiled", .site = forward->site, .moment = forward->moment});
  }
  submit({.call = {.site = site, .moment = history::now()},
          .checks = {check_of(tensor, role, Reading(tensor))},
          .origin = std::move(origin)});
}

/// The real tensors whose values an op uses. Of an optimizer's, which has state that goes unchecked, these
/// are the gradients and whatever is known to be tainted.
void for_each_input(const Call& call, const auto& visit) {
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    if (!operand.is_read || !is_real(tensor)) continue;
    if (!call.is_bookkeeping || is_parameter(tensor) || of(storage_of(tensor)) != nullptr) {
      visit(tensor, operand.is_written || operand.is_statistic);
    }
    if (call.is_bookkeeping && is_parameter(tensor) && is_plain(tensor.grad())) visit(tensor.grad(), false);
  }
}

/// On the host the operands are still there, so one can see which of them are really non-finite.
std::vector<WeakStorage> find_sources(const Call& call, bool has_bad_result) {
  std::vector<WeakStorage> sources;
  for_each_input(call, [&](const at::Tensor& tensor, bool is_overwritten) {
    const bool is_tainted = of(storage_of(tensor)) != nullptr;
    if (on_host(tensor) && !is_overwritten) {
      if ((!is_tainted && !has_bad_result) || std::isfinite(worst_value(tensor))) return;
      if (!is_tainted) look_at(tensor, Role::Found, call.site);
    }
    sources.push_back(weak_storage_of(tensor));
  });
  return sources;
}

Role role_of(const Operand& operand) {
  return operand.is_statistic           ? Role::Statistic
         : is_parameter(operand.tensor) ? Role::Parameter
                                        : Role::Written;
}

bool reads_taint(const Call& call) {
  return !tracker.taints.empty() && std::ranges::any_of(call.operands, [](auto& operand) {
    return of(storage_of(operand.tensor)) != nullptr;
  });
}

bool uses_device(const Call& call) {
  return std::ranges::any_of(call.operands, [](const Operand& operand) { return !on_host(operand.tensor); });
}

}  // namespace

void before(const Call& call) {
  if (harm::is_done() || call.op->effect == Effect::Allocates) return;
  if (call.op->effect == Effect::Collective) {
    for (const Operand& operand : call.operands) {
      look_at(operand.tensor, Role::Sent, call.site);
      tracker.followed.erase(storage_of(operand.tensor));
    }
  } else if (!call.op->is_view && call.op->effect != Effect::Imports && uses_device(call)) {
    for_each_input(call, [&](const at::Tensor& tensor, bool) {
      if (!on_host(tensor) && tracker.followed.count(storage_of(tensor)) == 0)
        look_at(tensor, Role::Found, call.site);
    });
  }
}

void after(const Call& call) {
  const Effect effect = call.op->effect;
  if (harm::is_done() || effect == Effect::Collective || effect == Effect::Allocates) return;

  const bool is_blind = !tracker.journal.empty() || uses_device(call);  // Taints may be yet to come.
  const bool follows_taint = reads_taint(call);
  const bool checks_all = follows_taint || (!call.is_bookkeeping && (is_blind || effect != Effect::Bounded));
  std::vector<Check> checks;
  bool has_bad_result = false;
  const auto check = [&](const at::Tensor& tensor, Role role) {
    if (!is_real(tensor) || (!checks_all && role != Role::Parameter)) return;
    Reading reading(tensor);
    has_bad_result |= !std::isfinite(reading.value());
    const bool is_uneventful =
        reading.is_ready() && std::isfinite(reading.value()) && role != Role::Parameter;
    if (!is_uneventful || follows_taint) checks.push_back(check_of(tensor, role, std::move(reading)));
  };
  for (const at::Tensor& result : call.results) check(result, Role::Made);
  for (const Operand& operand : call.operands) {
    if (operand.is_written || operand.is_statistic) check(operand.tensor, role_of(operand));
  }
  const bool may_read_taint = follows_taint || (is_blind && !call.is_bookkeeping && !call.op->is_view);
  if (checks.empty() && !may_read_taint) return;
  if (!has_bad_result && !follows_taint && !is_blind) {
    return submit({.call = {.site = call.site, .moment = call.moment}, .checks = std::move(checks)});
  }
  submit({call, find_sources(call, has_bad_result), std::move(checks)});
}

void check_loss(const at::Tensor& loss, const Site& site) {
  if (!harm::is_done()) look_at(loss, Role::Loss, site);
}

void check_batch(const at::Tensor& tensor, const Batch& batch, const Site& site) {
  if (harm::is_done() || !is_real(tensor) || !tensor.is_cpu() || std::isfinite(worst_value(tensor))) return;
  catch_up();
  const StorageId storage = storage_of(tensor);
  const double value = worst_value(tensor);
  // An origin in the data set's own code is better than the loader's line. So is a line that wrote the value.
  const Taint* known = of(storage);
  Origin origin{.kind = "sample",
                .site = site,
                .moment = history::now(),
                .value = value,
                .dtype = tensor.scalar_type()};
  if (known != nullptr && known->origin->is("op")) origin = *known->origin;
  origin.sample = batches::sample_at(batch, tensor.sizes(), first_non_finite(tensor));
  if (saves_repros) origin.kept.insert(origin.kept.end(), batch.tensors.begin(), batch.tensors.end());
  const Taint taint{weak_storage_of(tensor), std::make_shared<Origin>(std::move(origin)), value, site};
  tracker.taints.erase(storage);
  tracker.taints.emplace(storage, taint);
}

void catch_up() {
  if (!tracker.journal.empty()) {
    const std::deque<Entry> journal = [] {
      std::deque<Entry> entries = std::exchange(tracker.journal, {});
      std::vector<Reading*> readings;
      for (Entry& entry : entries) {
        for (Check& check : entry.checks) readings.push_back(&check.reading);
      }
      Reading::collect(readings);
      return entries;
    }();
    // The journal's storages are mostly dead by now, and their taints must last until it is through.
    tracker.sweep_at = SIZE_MAX;
    for (const Entry& entry : journal) apply(entry);
    erase_where(tracker.followed, [](const WeakStorage& storage) { return storage.expired(); });
  }
  forget_dead_taints();
}

ska::flat_hash_map<StorageId, Taint>& all() { return tracker.taints; }

const Taint* of(StorageId storage) {
  const auto found = tracker.taints.find(storage);
  return found != tracker.taints.end() ? &found->second : nullptr;
}

}  // namespace culprit::adapter::taint
