#include "taints.h"

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

constexpr std::size_t kFewOperands = 8;
constexpr std::size_t kMaxDead = 64;

/// Whether an operand is non-finite where the result first is. Unknown, and so true, unless their shapes
/// agree.
bool shares_first_fault(const at::Tensor& operand, const at::Tensor& result) {
  if (operand.sizes() != result.sizes()) return true;
  const Unobserved unobserved;
  return !std::isfinite(operand.reshape(-1)[first_non_finite(result)].item<double>());
}

/// gloo ends some collectives with a copy out of memory of its own. Null unless the call is that.
const Write* completed_collective(TorchHost& host, const Call& call) {
  if (!call.op().has(kCopies) || call.operands.size() != 2 || !call.operands[0].is_written) return nullptr;
  const History& history = host.history();
  const Write* source = history.at(host.last_write(call.operands[1].tensor));
  const Write* copy = history.at(host.last_write(call.operands[0].tensor));
  const Write* before = copy != nullptr ? history.at(copy->previous) : nullptr;
  const bool is_unseen = source != nullptr && source->change == Change::Found;
  return is_unseen && before != nullptr && before->change == Change::Exchanged ? before : nullptr;
}

/// It may also scale one, or add to it. A perplexity is none, and may well overflow.
bool makes_loss(TorchHost& host, const Call& call) {
  const auto is_loss = [&](const Operand& operand) {
    const Write* made = host.history().at(host.last_write(operand.tensor));
    return made != nullptr && made->has(kLoss);
  };
  if (call.site.pass != Pass::Forward) return false;
  return call.op().has(kLoss) ||
         (call.op().has(kAdds | kMultiplies | kDivides) && std::ranges::any_of(call.operands, is_loss));
}

}  // namespace

void Taints::forget_dead() {
  erase_where(taints_, [](const Taint& taint) { return taint.storage.expired(); });
  sweep_at_ = kMaxDead + 2 * taints_.size();
}

void Taints::start_afresh() {
  const bool has_missed_ops = std::exchange(has_stopped_, host_.has_lost_device());
  if (has_stopped_) return;
  std::optional<Taint> spoiler;
  erase_where(taints_, [&](const Taint& taint) {
    if (taint.storage.expired()) return true;
    if (taint.is_written && taint.origin->birth != 0) spoiler = taint;
    if (taint.origin->is_deliberate && !taint.is_written) return false;
    const Storages::Entry* entry = host_.storages.find(taint.storage._unsafe_get_target());
    if (has_missed_ops && (entry == nullptr || entry->last_write != taint.write)) return true;
    const bool is_result = taint.site.model != nullptr || taint.site.pass != Pass::Forward ||
                           taint.needs_gradient || taint.is_loss;
    return is_result && !taint.is_written;
  });
  // The update that spoiled one weight went on to the others unseen.
  if (has_missed_ops && spoiler) {
    for (const at::Tensor& weight : host_.parameters.alive()) {
      if (!is_real(weight) || std::isfinite(spoiler->value = worst_value(weight))) continue;
      spoiler->storage = weak_storage_of(weight);
      spoiler->write = host_.last_write(weight);
      taints_.emplace(storage_of(weight), *spoiler);
    }
  }
  for (auto& [storage, taint] : taints_) {
    taint.is_swept |= taint.is_written;  // It counts again once it is used.
    taint.origin->birth = 0;
    taint.origin->was_inspected = false;
  }
  last_number_ = last_sent_ = std::nullopt;
}

/// Of the tainted inputs, the one most likely to have spoiled a result: a value like the result's before an
/// unlike one, an accident before a mask, and the older before the newer.
const Taint* Taints::parent_of(const Call& call, const Sources& sources, const Check& check) const {
  std::vector<const Taint*> suspects;
  for (const StorageId source : sources) {
    if (const Taint* taint = of(source)) suspects.push_back(taint);
  }
  if (suspects.empty()) return nullptr;
  // An op on lists treats each of their tensors apart.
  const Taint* own = of(storage_of(check.tensor));
  if (sources.size() > kFewOperands && std::ranges::count(suspects, own) != 0) return own;
  const bool disputed =
      call.operands.size() <= kFewOperands &&
      std::ranges::any_of(suspects, [&](auto* other) { return other->origin != suspects[0]->origin; });
  const auto rank = [&](const Taint* taint) {
    const bool elsewhere = disputed && std::ranges::any_of(call.operands, [&](auto& operand) {
                             return storage_of(operand.tensor) == taint->storage._unsafe_get_target() &&
                                    !shares_first_fault(operand.tensor, check.tensor);
                           });
    return std::tuple(elsewhere, std::isnan(taint->value) != std::isnan(check.value),
                      taint->origin->is_deliberate, taint->origin->first_write);
  };
  return *std::ranges::min_element(suspects, {}, rank);
}

/// Values also come by ways that no operand shows.
const Taint* Taints::unseen_parent_of(const Call& call, const Check& check) const {
  const CallSite& site = call.site;
  // As a Python number.
  if (call.spells_non_finite && std::isnan(check.value) && last_number_ &&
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

std::shared_ptr<Origin> Taints::new_origin(const Call& call, const Check& check) const {
  if (const Write* exchange = check.only_looks() ? nullptr : completed_collective(host_, call))
    return untracked_origin(host_, exchange->id, call.site);
  if (!check.only_looks() && !call.lacks_operands) return born_in(host_, call, check.tensor);
  const bool may_have_node = check.role == Role::Found || check.role == Role::Loss;
  const Forward* forward = may_have_node ? host_.graph.forward_of(check.tensor) : nullptr;
  if (forward == nullptr || !forward->site.has(kCompiled))
    return untracked_origin(host_, host_.last_write(check.tensor), call.site);
  return std::make_shared<Origin>(
      Origin{.kind = Origin::Kind::Compiled, .site = forward->site, .first_write = forward->begin});
}

Taint Taints::new_taint(const Call& call, const Sources& sources, const Check& check) const {
  const at::Tensor& tensor = check.tensor;
  Taint taint{.storage = weak_storage_of(tensor),
              .value = check.value,
              .site = call.site,
              .is_scalar = tensor.numel() == 1,
              .write = host_.last_write(tensor)};
  // A replay's tensors need no gradients, so the history has to tell.
  const Write* write = host_.history().at(taint.write);
  taint.needs_gradient =
      tensor.requires_grad() || check.role == Role::Parameter || (write != nullptr && write->needs_gradient);
  taint.is_written =
      check.role == Role::Written || check.role == Role::Parameter || check.role == Role::Statistic;
  const Taint* parent = parent_of(call, sources, check);
  if (parent == nullptr) parent = unseen_parent_of(call, check);
  taint.is_loss = (parent != nullptr && parent->is_loss) || (!check.only_looks() && makes_loss(host_, call));
  const bool turns_to_nan = parent != nullptr && std::isnan(check.value) && !std::isnan(parent->value);
  // The -inf of a mask is as it should be. The fault lies with the op that cannot cope with it.
  const bool trips_on_mask = turns_to_nan && parent->origin->is_deliberate && parent->origin->value < 0;
  if (parent != nullptr && !trips_on_mask) {
    taint.origin = call.lands_later ? parent->origin : with_surviving_sample(host_, parent->origin, tensor);
    taint.became_nan = turns_to_nan ? call.site : parent->became_nan;
    return taint;
  }
  taint.origin = new_origin(call, check);
  taint.origin->value = check.value;
  taint.origin->dtype = tensor.scalar_type();
  if (trips_on_mask) taint.origin->mask = parent->origin->site;
  // What a collective gives back is no other rank's doing if this one sent the like.
  if (taint.origin->kind == Origin::Kind::Rank && last_sent_ && last_sent_->site.step == call.site.step)
    taint.origin = last_sent_->origin;
  return taint;
}

void Taints::note_magnitude(StorageId storage, WriteId write, double magnitude) {
  host_.history().set_range(write, -magnitude, magnitude);
  Storages::Entry* entry = host_.storages.find(storage);
  if (entry != nullptr && entry->is_parameter && std::isnan(entry->initial)) entry->initial = magnitude;
}

void Taints::note_finite(StorageId storage, WriteId write, double magnitude) {
  if (const Taint* taint = of(storage); taint != nullptr && taint->write <= write) taints_.erase(storage);
  note_magnitude(storage, write, magnitude);
}

void Taints::transfer(StorageId from, const c10::Storage& to) {
  if (from == to.unsafeGetStorageImpl()) return;
  std::optional<Taint> taint = of(from) != nullptr ? std::optional(*of(from)) : std::nullopt;
  taints_.erase(to.unsafeGetStorageImpl());
  if (!taint) return;
  taint->storage = to.getWeakStorageImpl();
  taints_.emplace(to.unsafeGetStorageImpl(), std::move(*taint));
}

void Taints::apply(const Call& call, const Sources& sources, const Check& check) {
  const StorageId storage = storage_of(check.tensor);
  const CallSite& site = call.site;
  if (std::isfinite(check.value)) {
    if (fills_storage(check.tensor)) taints_.erase(storage);
    if (!check.only_looks()) note_magnitude(storage, host_.last_write(check.tensor), check.value);
    return;
  }
  const Taint* old = of(storage);
  const bool got_worse = old == nullptr || (std::isnan(check.value) && !std::isnan(old->value));
  if (old == nullptr || !check.only_looks()) {
    Taint taint = new_taint(call, sources, check);
    taint.is_swept = !got_worse && old->is_swept;
    taints_.erase(storage);
    taints_.emplace(storage, std::move(taint));
  }
  const Taint taint = *of(storage);
  const bool is_state = check.role == Role::Parameter || check.role == Role::Statistic;
  if (check.role == Role::Loss) host_.sinks.in_loss(taint, site);
  if (check.role == Role::Sent) {
    if (!taint.origin->is_deliberate) last_sent_ = taint;
    host_.sinks.leaves_process(taint, site);
  }
  if (got_worse && (is_state || (taint.is_written && site.has(kLoading)))) host_.sinks.in_state(taint);
}

/// Checks a tensor that the program has in hand, as opposed to one that an op has just made.
void Taints::look_at(const at::Tensor& tensor, Role role, const CallSite& site) {
  if (is_real(tensor)) apply({{.site = site}}, {}, {tensor, role, worst_value(tensor)});
}

/// What an op saves for its own backward may hold infinities by design, as attention's and ctc_loss's
/// logarithms do.
bool Taints::is_padding(const Call& call, const Check& input) const {
  const Write* write = host_.history().at(host_.last_write(input.tensor));
  return call.site.pass == Pass::Backward && std::isinf(input.value) && write != nullptr &&
         write->change == Change::Found && !call.site.has(kCompiled) &&
         unseen_parent_of(call, input) == nullptr;
}

/// The inputs that are non-finite, or were until the op overwrote them. Of an optimizer's, which has state
/// that goes unchecked, only the parameters, their gradients and whatever is known to be tainted count.
Taints::Sources Taints::find_sources(const Call& call, bool has_bad_result) {
  Sources sources;
  const auto consider = [&](const at::Tensor& tensor, bool is_overwritten) {
    const bool is_tainted = of(storage_of(tensor)) != nullptr;
    if (!is_overwritten) {
      const double value = is_tainted || has_bad_result ? worst_value(tensor) : 0;
      if (std::isfinite(value) || (!is_tainted && is_padding(call, {tensor, Role::Found, value}))) return;
      if (!is_tainted) look_at(tensor, Role::Found, call.site);
    }
    sources.push_back(storage_of(tensor));
  };
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    if (!operand.is_read || !is_real(tensor)) continue;
    if (!call.is_bookkeeping || operand.is_parameter || of(storage_of(tensor)) != nullptr)
      consider(tensor, operand.is_written || operand.is_statistic);
    if (call.is_bookkeeping && operand.is_parameter && is_plain(tensor.grad()))
      consider(tensor.grad(), false);
  }
  return sources;
}

void Taints::before(const Call& call) {
  if (has_stopped_ || !call.op().has(kCollective)) return;
  for (const Operand& operand : call.operands) {
    // What is only received into may still be sent, as by a broadcast's root, but then its taint is known.
    if (operand.is_read || (of(storage_of(operand.tensor)) != nullptr && call.op().is_among("*broadcast*")))
      look_at(operand.tensor, Role::Sent, call.site);
  }
}

void Taints::check_outputs(const Call& call) {
  const bool follows_taint =
      !taints_.empty() && std::ranges::any_of(call.operands, [&](const Operand& operand) {
        return of(storage_of(operand.tensor)) != nullptr;
      });
  const bool checks_all = follows_taint || (!call.is_bookkeeping && !call.op().has(kBounded));
  std::vector<Check> checks;
  bool has_bad_result = false;
  call.for_each_output([&](const at::Tensor& tensor, const Operand* operand) {
    Role role = Role::Made;
    if (operand != nullptr) role = operand->is_parameter ? Role::Parameter : Role::Written;
    if (operand != nullptr && operand->is_statistic) role = Role::Statistic;
    if (!is_real(tensor) || (!checks_all && role != Role::Parameter)) return;
    // Until a copy has landed, only its source can tell what it will hold.
    const at::Tensor& values = call.lands_later ? call.operands.back().tensor : tensor;
    const double value = is_real(values) ? worst_value(values) : 0;
    has_bad_result |= !std::isfinite(value);
    checks.push_back({tensor, role, value});
  });
  const bool has_sources = (has_bad_result || follows_taint) && completed_collective(host_, call) == nullptr;
  const Sources sources = has_sources ? find_sources(call, has_bad_result) : Sources();
  for (const StorageId source : sources) {
    const Taint* taint = of(source);
    if (taint == nullptr) continue;
    if (call.op().has(kInspects) && taint->is_scalar && std::isnan(taint->value)) last_number_ = *taint;
    const Taint read = *taint;
    host_.sinks.note_read(read, call);
    if (!checks.empty() && !has_bad_result) host_.sinks.note_absorbed(read, call.site);
  }
  for (const Check& check : checks) apply(call, sources, check);
}

void Taints::after(const Call& call) {
  if (has_stopped_ || call.op().has(kCollective | kAllocates)) return;
  // A CUDA graph writes its loss with no op at all.
  if (call.reads_back && host_.last_graph_replay && !call.operands.empty() &&
      call.operands[0].tensor.numel() == 1)
    look_at(call.operands[0].tensor, Role::Found, call.site);
  check_outputs(call);
  if (taints_.empty() || call.is_bookkeeping) return;
  if (call.takes_rows && !call.results.empty() && of(storage_of(call.results[0])) != nullptr) {
    const Write* write = host_.history().at(host_.last_write(call.results[0]));
    if (const Batch* batch = host_.batches.of(write)) check_batch(call.results[0], *batch);
  }
  if (call.reads_back || call.schema->written != 0)
    host_.sinks.sweep_state(!call.reads_back || call.site.module != nullptr);
  if (taints_.size() > sweep_at_) forget_dead();
}

void Taints::check_found(const at::Tensor& tensor) {
  const Write* write = host_.history().at(host_.last_write(tensor));
  if (!has_stopped_)
    look_at(tensor, Role::Found,
            write != nullptr && write->site.op != nullptr ? write->site : host_.graph.backward);
}

void Taints::check_loss(const at::Tensor& loss, const CallSite& site) {
  if (!has_stopped_) look_at(loss, Role::Loss, site);
}

void Taints::check_batch(const at::Tensor& tensor, const Batch& batch) {
  if (has_stopped_ || !is_real(tensor)) return;
  const double value = worst_value(tensor);
  if (std::isfinite(value)) return;
  const StorageId storage = storage_of(tensor);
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
  if (host_.saves_repros) {
    if (origin.repro.script.empty()) origin.repro = host_.scripts.showing(tensor, batch.site);
    std::ranges::copy(batch.held(), std::back_inserter(origin.repro.tensors));
  }
  taints_.erase(storage);
  taints_.emplace(storage, Taint{.storage = weak_storage_of(tensor),
                                 .origin = std::make_shared<Origin>(std::move(origin)),
                                 .value = value,
                                 .site = batch.site,
                                 .write = write});
}

const Taint* Taints::of(StorageId storage) const {
  const auto found = taints_.find(storage);
  return found != taints_.end() ? &found->second : nullptr;
}

}  // namespace culprit::probes::adapter
