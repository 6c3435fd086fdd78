#include "taints.h"

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

constexpr std::size_t kJournalLength = 4096;
constexpr std::size_t kFewOperands = 8;
constexpr std::size_t kMaxDead = 64;

/// Whether an operand is non-finite where the result first is. Unknown, and so true, unless their shapes
/// agree.
bool shares_first_fault(const at::Tensor& operand, const at::Tensor& result) {
  if (operand.sizes() != result.sizes()) return true;
  const Unobserved unobserved;
  return !std::isfinite(operand.reshape(-1)[first_non_finite(result)].item<double>());
}

bool uses_device(const Call& call) {
  return std::ranges::any_of(call.operands, [](const Operand& operand) { return !on_host(operand.tensor); });
}

}  // namespace

void Taints::forget_dead_taints() {
  erase_where(taints_, [](const Taint& taint) { return taint.storage.expired(); });
  sweep_at_ = kMaxDead + 2 * taints_.size();
}

Taints::Check Taints::check_of(const at::Tensor& tensor, Role role, Reading reading) {
  if (!on_host(tensor) && role != Role::Sent && (role != Role::Found || fills_storage(tensor))) {
    followed_.emplace(storage_of(tensor), weak_storage_of(tensor));
  }
  return {weak_storage_of(tensor),
          host_.last_write(tensor),
          std::move(reading),
          role,
          fills_storage(tensor),
          tensor.requires_grad(),
          tensor.numel() == 1,
          tensor.scalar_type(),
          on_host(tensor) ? tensor : at::Tensor()};
}

/// Of the tainted inputs, the one most likely to have spoiled a result: a value like the result's before an
/// unlike one, an accident before a mask, and the older before the newer.
const Taint* Taints::parent_of(const Entry& entry, const Check& check) const {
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
                      taint->origin->is_deliberate, taint->origin->first_write);
  };
  return *std::ranges::min_element(suspects, {}, rank);
}

/// Values also come by ways that no operand shows.
const Taint* Taints::unseen_parent_of(const Entry& entry, const Check& check) const {
  const CallSite& site = entry.call.site;
  // As a Python number.
  if (entry.call.spells_non_finite && std::isnan(check.reading.value()) && last_number_ &&
      last_number_->site.tick == site.tick) {
    return &*last_number_;
  }
  if (check.role != Role::Found || site.pass != Pass::Backward) return nullptr;
  // Saved by an op inside the forward one, as the log-probabilities of a cross-entropy are.
  const Taint* result = nullptr;
  for (const auto& [storage, taint] : taints_) {
    const bool is_its_result =
        taint.site.pass == Pass::Forward && taint.site.op == site.op && taint.site.line == site.line;
    if (is_its_result && (result == nullptr || taint.write > result->write)) result = &taint;
  }
  return result;
}

Taint Taints::new_taint(const Entry& entry, const Check& check) const {
  const double value = check.reading.value();
  const Call& call = entry.call;
  Taint taint{.storage = check.storage,
              .value = value,
              .site = call.site,
              .needs_gradient = check.needs_gradient,
              .is_scalar = check.is_scalar,
              .write = check.write};
  taint.is_written =
      check.role == Role::Written || check.role == Role::Parameter || check.role == Role::Statistic;
  const Taint* parent = parent_of(entry, check);
  if (parent == nullptr) parent = unseen_parent_of(entry, check);
  const bool turns_to_nan = parent != nullptr && std::isnan(value) && !std::isnan(parent->value);
  // The -inf of a mask is as it should be. The fault lies with the op that cannot cope with it.
  const bool trips_on_mask = turns_to_nan && parent->origin->is_deliberate && parent->origin->value < 0;
  if (parent != nullptr && !trips_on_mask) {
    taint.origin =
        check.tensor.defined() ? with_surviving_sample(parent->origin, check.tensor) : parent->origin;
    taint.became_nan = turns_to_nan ? call.site : parent->became_nan;
    return taint;
  }
  std::shared_ptr<Origin> origin = entry.origin;
  if (!origin && check.only_looks()) origin = untracked_origin(host_, check.write, call.site);
  if (!origin) origin = born_in(host_, call, check.tensor.defined() ? &check.tensor : nullptr);
  origin->value = value;
  origin->dtype = check.dtype;
  if (trips_on_mask) origin->mask = parent->origin->site;
  taint.origin = origin;
  return taint;
}

void Taints::note_magnitude(StorageId storage, WriteId write, double magnitude, Role role) {
  host_.history().set_range(write, -magnitude, magnitude);
  Storages::Entry* parameter = role == Role::Parameter ? host_.storages.find(storage) : nullptr;
  if (parameter != nullptr && std::isnan(parameter->initial)) parameter->initial = magnitude;
}

void Taints::apply(const Entry& entry, const Check& check) {
  const StorageId storage = check.storage._unsafe_get_target();
  const CallSite& site = entry.call.site;
  const double value = check.reading.value();
  if (std::isfinite(value)) {
    if (check.fills_storage) taints_.erase(storage);
    if (!check.only_looks() && check.role != Role::Statistic)
      note_magnitude(storage, check.write, value, check.role);
    return;
  }
  const Taint* old = of(storage);
  const bool got_worse = old == nullptr || (std::isnan(value) && !std::isnan(old->value));
  if (old == nullptr || !check.only_looks()) {
    Taint taint = new_taint(entry, check);
    taint.is_swept = !got_worse && old->is_swept;
    taints_.erase(storage);
    taints_.emplace(storage, std::move(taint));
  }
  const Taint taint = *of(storage);
  const bool is_state = check.role == Role::Parameter || check.role == Role::Statistic;
  if (check.role == Role::Loss) host_.sinks.in_loss(taint, site);
  if (check.role == Role::Sent) host_.sinks.leaves_process(taint, site);
  if (got_worse && (is_state || (taint.is_written && site.has(kLoading)))) host_.sinks.in_state(taint);
}

void Taints::apply(const Entry& entry) {
  if (has_stopped_) return;
  for (const WeakStorage& source : entry.sources) {
    const Taint* taint = of(source._unsafe_get_target());
    if (taint == nullptr) continue;
    if (entry.call.op().has(kInspects) && taint->is_scalar && std::isnan(taint->value)) last_number_ = *taint;
    host_.sinks.note_read(*taint, entry.call.site);
  }
  for (const Check& check : entry.checks) apply(entry, check);
  if (taints_.size() > sweep_at_ && journal_.empty()) forget_dead_taints();
}

void Taints::submit(Entry entry) {
  const auto is_ready = [](const Check& check) { return check.reading.is_ready(); };
  if (journal_.empty() && std::ranges::all_of(entry.checks, is_ready)) return apply(entry);
  if (host_.saves_repros && !entry.origin && !entry.call.operands.empty()) {
    entry.origin = born_in(host_, entry.call, nullptr);
    entry.origin->kept = named_operands(entry.call);
  }
  entry.call.operands.clear();
  entry.call.results.clear();
  for (Check& check : entry.checks) check.tensor.reset();
  journal_.push_back(std::move(entry));
  if (journal_.size() >= kJournalLength) catch_up();
}

/// Checks a tensor that the program has in hand, as opposed to one that an op has just made.
void Taints::look_at(const at::Tensor& tensor, Role role, const CallSite& site) {
  if (!is_real(tensor)) return;
  Entry entry{.call = {.site = site}, .checks = {check_of(tensor, role, Reading(tensor))}};
  const Forward* forward = role == Role::Sent ? nullptr : host_.graph.forward_of(tensor);
  if (forward != nullptr && forward->site.has(kCompiled)) {
    entry.origin = std::make_shared<Origin>(
        Origin{.kind = Origin::Kind::Compiled, .site = forward->site, .first_write = forward->begin});
  }
  submit(std::move(entry));
}

/// The real tensors whose values an op uses. Of an optimizer's, which has state that goes unchecked, these
/// are the gradients and whatever is known to be tainted.
void Taints::for_each_input(const Call& call, const auto& visit) const {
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
std::vector<WeakStorage> Taints::find_sources(const Call& call, bool has_bad_result) {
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

void Taints::before(const Call& call) {
  if (has_stopped_ || call.op().has(kAllocates)) return;
  if (call.op().has(kCollective)) {
    for (const Operand& operand : call.operands) {
      look_at(operand.tensor, Role::Sent, call.site);
      followed_.erase(storage_of(operand.tensor));
    }
  } else if (!call.schema->is_view && !call.op().has(kImports) && uses_device(call)) {
    for_each_input(call, [&](const at::Tensor& tensor, bool) {
      if (!on_host(tensor) && followed_.count(storage_of(tensor)) == 0)
        look_at(tensor, Role::Found, call.site);
    });
  }
}

void Taints::after(const Call& call) {
  if (has_stopped_ || call.op().has(kCollective | kAllocates)) return;

  const bool is_blind = !journal_.empty() || uses_device(call);  // Taints may be yet to come.
  const bool follows_taint =
      !taints_.empty() && std::ranges::any_of(call.operands, [&](const Operand& operand) {
        return of(storage_of(operand.tensor)) != nullptr;
      });
  const bool checks_all = follows_taint || (!call.is_bookkeeping && (is_blind || !call.op().has(kBounded)));
  std::vector<Check> checks;
  bool has_bad_result = false;
  const auto check = [&](const at::Tensor& tensor, Role role) {
    if (!is_real(tensor) || (!checks_all && role != Role::Parameter)) return;
    Reading reading(tensor);
    has_bad_result |= !std::isfinite(reading.value());
    if (!reading.is_ready() || !std::isfinite(reading.value()) || follows_taint) {
      checks.push_back(check_of(tensor, role, std::move(reading)));
    } else if (role != Role::Statistic) {
      note_magnitude(storage_of(tensor), host_.last_write(tensor), reading.value(), role);
    }
  };
  for (const at::Tensor& result : call.results) check(result, Role::Made);
  for (const Operand& operand : call.operands) {
    if (operand.is_statistic) check(operand.tensor, Role::Statistic);
    if (operand.is_written)
      check(operand.tensor, is_parameter(operand.tensor) ? Role::Parameter : Role::Written);
  }
  const bool may_read_taint = follows_taint || (is_blind && !call.is_bookkeeping && !call.schema->is_view);
  if (checks.empty() && !may_read_taint) return;
  submit({call, find_sources(call, has_bad_result), std::move(checks)});
}

void Taints::check_loss(const at::Tensor& loss, const CallSite& site) {
  if (!has_stopped_) look_at(loss, Role::Loss, site);
}

void Taints::check_batch(const at::Tensor& tensor, const Batch& batch) {
  if (has_stopped_ || !is_real(tensor) || !tensor.is_cpu()) return;
  // What an op has taken from a larger tensor has just been checked as its result.
  if (batch.whole && on_host(tensor) ? of(storage_of(tensor)) == nullptr : std::isfinite(worst_value(tensor)))
    return;
  catch_up();
  const StorageId storage = storage_of(tensor);
  const double value = worst_value(tensor);
  const WriteId write = host_.last_write(tensor);
  Origin origin{.kind = Origin::Kind::Sample,
                .site = batch.site,
                .first_write = write,
                .value = value,
                .dtype = tensor.scalar_type()};
  // An op that computed the value is a better cause than the loop's line. So is a line that wrote it down.
  if (const Taint* known = of(storage); known != nullptr && known->origin->kind == Origin::Kind::Op) {
    const bool is_data = known->origin->is_deliberate && !known->origin->site.has(kFetching);
    if (!is_data) origin = *known->origin;
    origin.site = known->origin->site;
    origin.birth = 0;
  }
  origin.batch = batch;
  origin.flat = first_non_finite(tensor);
  origin.datum = Batches::sample_at(batch, tensor.sizes(), origin.flat);
  if (host_.saves_repros) std::ranges::copy(batch.held(), std::back_inserter(origin.kept));
  taints_.erase(storage);
  taints_.emplace(storage, Taint{.storage = weak_storage_of(tensor),
                                 .origin = std::make_shared<Origin>(std::move(origin)),
                                 .value = value,
                                 .site = batch.site,
                                 .write = write});
}

void Taints::catch_up() {
  if (!journal_.empty()) {
    const std::deque<Entry> journal = [&] {
      std::deque<Entry> entries = std::exchange(journal_, {});
      std::vector<Reading*> readings;
      for (Entry& entry : entries) {
        for (Check& check : entry.checks) readings.push_back(&check.reading);
      }
      Reading::collect(readings);
      return entries;
    }();
    // The journal's storages are mostly dead by now, and their taints must last until it is through.
    sweep_at_ = SIZE_MAX;
    for (const Entry& entry : journal) apply(entry);
    erase_where(followed_, [](const WeakStorage& storage) { return storage.expired(); });
  }
  forget_dead_taints();
}

const Taint* Taints::of(StorageId storage) const {
  const auto found = taints_.find(storage);
  return found != taints_.end() ? &found->second : nullptr;
}

}  // namespace culprit::probes::adapter
