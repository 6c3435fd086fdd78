#include "nan_monitor.h"

#include "diagnosis/replay.h"
#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// A stretch without updates ends between two calls of a model after this many ops,
constexpr std::int64_t kEnoughCalls = 2048;
/// and anywhere after this many, which is as far as the history reaches.
constexpr std::int64_t kMostCalls = 1 << 16;
constexpr int kMostBatches = 3;
/// Each takes two launches. A loss shows what the further ones hold, since they need a gradient.
constexpr int kMostOutputsRead = 2;
/// Where a replay had gaps, the fault may come again and be caught in the act.
constexpr int kStretchesAfterGap = 16;

/// Whether a GradScaler has unscaled a gradient since the last backward().
bool is_unscaled(TorchHost& host, WriteId id) {
  for (const Write* write = host.history().at(id); write != nullptr && write->id >= host.graph.backward_start;
       write = host.history().at(write->previous)) {
    if (write->has(kUnscales)) return true;
  }
  return false;
}

}  // namespace

at::Tensor NanMonitor::Gradient::tensor() const {
  const c10::Storage alive(storage.lock());
  return alive && has_memory(*alive.unsafeGetStorageImpl()) ? tensor_on(alive, dtype) : at::Tensor();
}

bool NanMonitor::tapes_kernels_of(const CallFacts& call) const {
  if (host_.taints.has_stopped() || call.site.has(kCompiled) || call.op().has(kCollective)) return false;
  return host_.tape.copies_all || (!checks(call) && !call.is_bookkeeping);
}

bool NanMonitor::ends_stretch(const Call& call) const {
  const CallSite& site = call.site;
  if (site.has(kCompiled)) return false;  // A CUDA graph may be warming up, and would find our memory.
  if (calls_ >= kMostCalls) return true;
  if (site.pass == Pass::Backward) return false;
  if (site.model != nullptr && site.pass == Pass::Forward)
    return last_model_ == nullptr && !has_open_graph_ && (has_gradients_ || calls_ >= kEnoughCalls);
  if (!has_used_weights_) return false;
  return site.pass == Pass::Update || host_.storages.writes_parameter(call);
}

void NanMonitor::before(const Call& call) {
  if (host_.taints.has_stopped()) return;
  if (ends_stretch(call)) settle();
  ++calls_;
  last_model_ = call.site.model;
  has_used_weights_ |= call.site.model != nullptr && call.site.pass == Pass::Forward;
  if (!checks(call) && !call.site.has(kCompiled)) {
    if (call.op().has(kCollective)) {
      read_what_is_sent(call);
    } else if (call.site.pass == Pass::Forward) {
      read_operands(call);
    }
    if (call.reads_back && call.site.model == nullptr) share_wait(call);
    heed_alarms();
  }
  if (checks(call)) host_.taints.before(call);
}

/// The program is about to wait, and may be about to end. Readings queued now land with its own, and the
/// device is still busy while we launch them.
void NanMonitor::share_wait(const Call& call) {
  if (!has_gradients_) {
    if (host_.tape.has_unread_state) read_leftovers(/*only_state=*/true);
  } else if (!call.operands.empty() && !call.operands[0].tensor.is_cpu() &&
             !std::exchange(has_shared_wait_, true)) {
    read_leftovers(/*only_state=*/false);
  }
}

bool NanMonitor::is_unread_output(const Operand& operand, const Call& reader) {
  const at::Tensor& tensor = operand.tensor;
  const Write* write = host_.history().at(host_.storages.of(tensor).last_write);
  if (write != nullptr && write->is_known_finite()) return false;
  const bool is_compiled = write == nullptr || write->change == Change::Found
                               ? host_.last_compiled_site && !operand.is_parameter
                               : write->site.has(kCompiled);
  const bool is_models =
      write != nullptr && write->site.model != nullptr && write->site.pass == Pass::Forward;
  if (!is_compiled && !is_models) return false;
  if (!tensor.requires_grad() || reader.op().has(kDetaches) || !c10::GradMode::is_enabled()) return true;
  // What goes on into a loss shows there, or in the gradients.
  if (reader.schema->is_view || reader.op().has(kLoss | kCopies)) return false;
  return tensor.is_cpu() || outputs_read_++ < kMostOutputsRead;
}

/// Reads what may be a sink, and what could not be told from a sink later.
void NanMonitor::read_operands(const Call& call) {
  // NumPy gets a loss through detach().
  const bool exports_number = call.op().has(kDetaches) && !call.operands.empty() &&
                              call.operands[0].tensor.is_cpu() && call.operands[0].tensor.numel() == 1;
  const bool inspects = (call.op().has(kInspects) && !call.reads_back) || exports_number;
  if (call.site.model != nullptr && !inspects && call.schema->written == 0) return;
  std::vector<at::Tensor> unread;
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    if (!is_real(tensor)) continue;
    if (operand.is_written) check_batches(storage_of(tensor));
    if (!operand.is_read) continue;
    const Tape::Slot* slot = host_.tape.find(tensor);
    if (slot != nullptr && slot->was_checked) continue;
    if (inspects ||
        (call.site.model == nullptr && !call.op().has(kInspects) && is_unread_output(operand, call)))
      unread.push_back(tensor);
  }
  read(unread, inspects ? Alarm::OnUnknown : Alarm::OnNan);
}

/// Every rank will have the values afterwards, so without a replay only this tells where they came from.
void NanMonitor::read_what_is_sent(const Call& call) {
  for (const Operand& operand : call.operands) {
    const Tape::Slot* slot =
        operand.is_read && is_real(operand.tensor) ? host_.tape.find(operand.tensor) : nullptr;
    if (slot != nullptr && slot->is_lost() && call.site.pass == Pass::Backward)
      read(operand.tensor, Alarm::OnUnknown);
  }
}

std::function<void(double)> NanMonitor::add_reading(const at::Tensor& tensor, Alarm alarm) {
  const bool is_whole = fills_storage(tensor);
  const WriteId write = host_.last_write(tensor);
  const Tape::Index place = host_.tape.add_reading(tensor);
  Tape::Slot& slot = host_.tape.slot_for(tensor);
  slot.was_checked |= is_whole;
  slot.needs_check &= !is_whole;
  return [=, this, storage = storage_of(tensor)](double magnitude) {
    host_.tape.set_reading(place, magnitude);
    if (std::isfinite(magnitude) ? is_whole : std::isnan(magnitude) || alarm != Alarm::OnNan)
      note_magnitude(storage, write, magnitude);
    has_alarm_ |= alarm == Alarm::Always && !std::isfinite(magnitude);
  };
}

void NanMonitor::read(at::TensorList tensors, Alarm alarm) {
  if (tensors.empty()) return;
  std::vector<Readback::Measured> measured;
  std::vector<std::function<void(double)>> notes;
  for (const at::Tensor& tensor : tensors) {
    measured.push_back({tensor, current_stream(tensor.device())});
    notes.push_back(add_reading(tensor, alarm));
  }
  host_.readback.measure(
      measured, Readback::Norm::Largest,
      [notes = std::move(notes)](std::size_t i, double magnitude) { notes[i](magnitude); });
}

void NanMonitor::note_magnitude(StorageId storage, WriteId id, double magnitude) {
  if (std::isfinite(magnitude)) return host_.taints.note_finite(storage, id, magnitude);
  const Write* write = host_.history().at(id);
  if (const Taint* known = host_.taints.of(storage); known != nullptr &&
                                                     (std::isnan(known->value) || !std::isnan(magnitude)) &&
                                                     (known->write == id || known->origin->is_deliberate)) {
    return;
  }
  const Kind kind = write != nullptr
                        ? Kind(line_at(write->site), write->site.op, write->elements, std::isnan(magnitude))
                        : Kind();
  if (harmless_.contains(kind)) return;
  on_trial_.insert(kind);
  has_alarm_ = true;
}

void NanMonitor::after(Call& call, std::int64_t began, std::optional<double> number) {
  if (host_.taints.has_stopped()) return;
  host_.sinks.note_call(call);
  if (checks(call)) {
    if (host_.tape.copies_all) host_.tape.add_call(call, began);
    return host_.taints.after(call);
  }
  const bool reads_reals = !call.operands.empty() && is_real(call.operands[0].tensor);
  const bool has_effect = !call.results.empty() || call.schema->written != 0 || call.op().has(kCollective);
  const bool was_read = reads_reals && call.site.pass == Pass::Forward &&
                        (call.site.model == nullptr || call.op().has(kExports));
  if (!has_effect && !was_read && !(reads_reals && call.reads_back)) return;

  if (number && reads_reals && !std::isfinite(*number)) {
    const at::Tensor& scalar = call.operands[0].tensor;
    note_magnitude(storage_of(scalar), host_.last_write(scalar), *number);
  }
  // On the host, a check costs little enough to make up for what a replay could not do.
  const bool can_repeat = host_.tape.add_call(call, began);
  has_gaps_ |= !can_repeat && !call.results.empty() && call.site.pass != Pass::Update;
  if ((!can_repeat || call.reads_back) && !call.op().has(kCollective | kAllocates) && !call.lands_later) {
    call.for_each_output([&](const at::Tensor& tensor, const Operand* operand) {
      if (!tensor.is_cpu() || !is_real(tensor)) return;
      if (call.is_bookkeeping && (operand == nullptr || !operand->is_parameter)) return;
      const double magnitude = worst_value(tensor);
      if (!fills_storage(tensor) && std::isfinite(magnitude)) return;
      host_.tape.slot_for(tensor).needs_check = false;
      note_magnitude(storage_of(tensor), host_.last_write(tensor), magnitude);
    });
  }
  if (call.reads_back) host_.readback.poll();
  if (!call.site.has(kCompiled)) heed_alarms();
}

void NanMonitor::before_batch() {
  if (!host_.taints.has_stopped() && has_used_weights_ && (!has_open_graph_ || batches_ >= kMostBatches))
    settle();
}

void NanMonitor::note_batch(const Batch& batch, const std::vector<NamedTensor>& tensors) {
  if (host_.taints.has_stopped()) return;
  ++batches_;
  if (std::ssize(unchecked_batches_) == kMostBatches) unchecked_batches_.erase(unchecked_batches_.begin());
  UncheckedBatch& unchecked = unchecked_batches_.emplace_back(UncheckedBatch{batch});
  for (const NamedTensor& named : tensors) {
    if (!is_real(named.tensor)) continue;
    if (is_exact() || host_.taints.of(storage_of(named.tensor)) != nullptr) {
      host_.taints.check_batch(named.tensor, batch);
    } else {
      unchecked.tensors.push_back(named);
    }
  }
}

void NanMonitor::check_batches(StorageId only) {
  for (auto& [batch, tensors] : unchecked_batches_) {
    std::erase_if(tensors, [&, &batch = batch](const NamedTensor& named) {
      if (only != nullptr && storage_of(named.tensor) != only) return false;
      host_.taints.check_batch(named.tensor, batch);
      return true;
    });
  }
}

void NanMonitor::before_backward(const std::vector<at::Tensor>& roots, bool is_scaled) {
  if (host_.taints.has_stopped()) return;
  has_used_weights_ = true;
  if (is_exact()) return;
  std::vector<at::Tensor> losses;
  std::ranges::copy_if(roots, std::back_inserter(losses),
                       [](const at::Tensor& root) { return is_plain(root) && is_real(root); });
  read(losses, Alarm::Always);
  // A wait here leaves the device idle while backward gets going. It is worth that where a replay will need
  // the activations that backward frees, and outside a loop, where the model may be gone by the next wait.
  if (backward_lines_.insert(line_at(host_.graph.backward)).second || has_gaps_) host_.readback.wait();
  heed_alarms();
  if (!is_exact()) host_.tape.add_backward(host_.graph.backward, losses, is_scaled);
}

void NanMonitor::after_backward(const std::vector<at::Tensor>& gradients, bool has_accumulated) {
  if (host_.taints.has_stopped()) return;
  has_gradients_ |= has_accumulated;
  has_open_graph_ &= !has_accumulated;
  gradients_.clear();
  if (has_accumulated) weight_gradients_.clear();
  for (const at::Tensor& gradient : gradients) {
    if (has_accumulated && is_real(gradient) && host_.storages.of(gradient).is_gradient_of_weight)
      weight_gradients_.push_back({weak_storage_of(gradient), gradient.scalar_type()});
    const Write* write = host_.history().at(host_.last_write(gradient));
    if (!is_real(gradient) || (write != nullptr && write->is_known_finite())) continue;
    gradients_.push_back({weak_storage_of(gradient), gradient.scalar_type()});
    if (is_exact()) continue;
    host_.tape.slot_for(gradient).needs_check = true;
    // That of an input may be gone before any update, and on the host it is cheap to read now.
    if (gradient.is_cpu() && !host_.storages.of(gradient).is_gradient_of_weight)
      read(gradient, Alarm::OnUnknown);
  }
  if (is_exact()) return check_gradients();
  heed_alarms();
}

/// No op has seen those that a collective or a compiled region wrote last.
void NanMonitor::check_gradients() {
  has_bad_gradient_ = false;
  for (const Gradient& unchecked : std::exchange(gradients_, {})) {
    const at::Tensor gradient = unchecked.tensor();
    if (!gradient.defined()) continue;
    if (host_.taints.of(storage_of(gradient)) == nullptr) host_.taints.check_found(gradient);
    if (const Taint* taint = host_.taints.of(storage_of(gradient))) {
      has_bad_gradient_ = true;
      host_.sinks.in_gradient(*taint);
    }
  }
}

void NanMonitor::after_scaler_step() {
  if (!has_gradients_ || host_.taints.has_stopped()) return;
  if (!is_exact()) return settle();
  read_weight_gradients();
  host_.readback.wait();
}

/// A Euclidean norm tells as well as the largest value whether all are finite, and the curves want it.
void NanMonitor::read_weight_gradients() {
  std::vector<Readback::Measured> measured;
  std::vector<Gradient> read;
  for (Gradient gradient : weight_gradients_) {
    const at::Tensor tensor = gradient.tensor();
    if (!tensor.defined()) continue;
    gradient.write = host_.last_write(tensor);
    auto& known = host_.storages.of(tensor).gradient;
    if (std::exchange(known.write, gradient.write) == gradient.write) continue;
    known.is_unscaled = is_unscaled(host_, gradient.write);
    Tape::Slot* slot = host_.tape.find(tensor);
    gradient.needs_check = slot != nullptr && std::exchange(slot->needs_check, false) && !is_exact();
    measured.push_back({tensor, slot != nullptr ? slot->stream : current_stream(tensor.device())});
    read.push_back(std::move(gradient));
  }
  host_.readback.measure(
      measured, Readback::Norm::Euclidean,
      [this, read = std::move(read)](std::size_t i, double norm) { note_norm(read[i], norm); });
}

void NanMonitor::note_norm(const Gradient& gradient, double norm) {
  const StorageId storage = gradient.storage._unsafe_get_target();
  if (Storages::Entry* entry = host_.storages.find(storage)) entry->gradient.norm = norm;
  if (!gradient.needs_check) return;
  // Only the squares may have overflowed.
  const at::Tensor tensor = std::isinf(norm) ? gradient.tensor() : at::Tensor();
  const bool can_look =
      tensor.defined() && host_.can_read(tensor) && host_.last_write(tensor) == gradient.write;
  note_magnitude(storage, gradient.write, can_look ? worst_value(tensor) : norm);
}

void NanMonitor::read_leftovers(bool only_state) {
  host_.tape.has_unread_state = false;
  if (!only_state && has_gradients_) read_weight_gradients();
  std::vector<Readback::Measured> measured;
  std::vector<std::pair<StorageId, WriteId>> values;
  for (Tape::Slot& slot : host_.tape.slots()) {
    if (only_state && !slot.is_state) continue;
    if (!std::exchange(slot.needs_check, false) || !c10::isFloatingType(slot.dtype)) continue;
    const c10::Storage storage = host_.tape.original_of(slot);
    at::Tensor tensor = storage ? tensor_on(storage, slot.dtype) : at::Tensor();
    if (!storage || !is_real(tensor)) continue;
    values.emplace_back(slot.original, host_.last_write(tensor));
    measured.push_back({std::move(tensor), slot.stream});
  }
  host_.readback.measure(measured, Readback::Norm::Largest,
                         [this, values = std::move(values)](std::size_t i, double magnitude) {
                           note_magnitude(values[i].first, values[i].second, magnitude);
                         });
}

void NanMonitor::heed_alarms() {
  if (has_alarm_) sound_alarm();
}

void NanMonitor::sound_alarm() {
  if (is_exact() || host_.taints.has_stopped()) return;
  // From here on the replay's ops, and the program's, are checked as they run.
  exact_stretches_ = 1;
  host_.readback.wait();
  has_alarm_ = false;
  events_before_trial_ = host_.sinks.events();
  check_batches();
  if (!replay(host_, host_.tape)) exact_stretches_ = kStretchesAfterGap;
  check_gradients();
  host_.sinks.sweep_state(/*only_written=*/false);
  if (!host_.saves_repros) host_.tape.clear();
  host_.tape.copies_all = host_.saves_repros;
}

void NanMonitor::settle() {
  if (host_.taints.has_stopped()) return;
  if (!is_exact()) {
    read_leftovers(/*only_state=*/false);
    host_.readback.wait();
    heed_alarms();
  } else {
    if (has_gradients_) read_weight_gradients();
    host_.readback.wait();
    const bool is_bad_update_next = std::exchange(has_bad_gradient_, false);
    if (exact_stretches_ > 1 || (host_.sinks.is_idle() && !is_bad_update_next)) --exact_stretches_;
    if (!is_exact() && host_.sinks.events() == events_before_trial_) harmless_.merge(on_trial_);
    if (!is_exact()) on_trial_.clear();
  }
  begin_stretch();
}

void NanMonitor::begin_stretch() {
  // A loop may have fetched the next batch already.
  std::erase_if(unchecked_batches_, [&](const UncheckedBatch& unchecked) {
    return std::ranges::all_of(unchecked.tensors, [&](const NamedTensor& named) {
      return host_.tape.find(named.tensor) != nullptr;
    });
  });
  host_.tape.clear();
  host_.tape.copies_all = host_.saves_repros && is_exact();
  gradients_.clear();
  weight_gradients_.clear();
  host_.scripts.forget_inputs();
  host_.taints.forget_dead();
  calls_ = batches_ = outputs_read_ = 0;
  has_used_weights_ = has_gradients_ = has_open_graph_ = has_gaps_ = has_shared_wait_ = false;
}

void NanMonitor::start_afresh() {
  unchecked_batches_.clear();
  on_trial_.clear();
  harmless_.clear();
  has_alarm_ = has_bad_gradient_ = false;
  exact_stretches_ = kFirstStretches;
  begin_stretch();
}

}  // namespace culprit::probes::adapter
