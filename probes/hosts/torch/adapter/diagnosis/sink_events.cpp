// What Sinks does once there is a tainted value.
#include "torch_host.h"
#include "trace.h"

namespace culprit::probes::adapter {
namespace {

using Use = NonFinite::Use;
using Sink = NanTrace::Sink;

/// A buffer that a module assigns afresh may be a mask that it has built, so there only NaN counts.
bool may_be_state(const Taint& taint) {
  return !taint.is_swept && !taint.origin->is_deliberate && taint.site.pass != Pass::Backward &&
         !taint.site.has(kConstructing) &&
         (taint.is_written || (taint.site.module != nullptr && std::isnan(taint.value)));
}

/// Whether an infinity in a module's state may be a mask or a bound.
bool is_meant(TorchHost& host, const Taint& taint) {
  if (taint.origin->is_deliberate || taint.site.has(kConstructing)) return true;
  return taint.site.has(kLoading) &&
         std::ranges::none_of(host.program.ask<std::vector<at::Tensor>>("running_statistics"),
                              [&](const at::Tensor& tensor) {
                                return is_plain(tensor) && host.last_write(tensor) == taint.write;
                              });
}

}  // namespace

NonFinite Sinks::event_for(const Taint& taint, Use use, std::optional<Sink> sink, const CallSite& symptom) {
  ++events_;
  Origin& origin = *taint.origin;
  if (origin.birth == 0) origin.birth = ++births_;
  // Each worker of a DataLoader has addresses of its own, and they all must give one name.
  const Line* line = line_at(origin.site);
  return {
      .use = use,
      .birth = origin.birth,
      .origin =
          line != nullptr ? c10::str(std::hash<std::u32string>()(line->file), ":", line->number) : "nowhere",
      .write = taint.write,
      .mid_update = symptom.pass == Pass::Update,
      // The rules may ask again when the tensors and their names are gone.
      .trace = [&host = host_, taint, sink, symptom, known = std::make_shared<std::optional<NanTrace>>()] {
        if (!*known) *known = trace_of(host, taint, sink, symptom);
        host.repro = taint.origin->repro;
        return **known;
      }};
}

bool Sinks::is_training(Handle model) const { return host_.program.ask<bool>("is_training", model); }

bool Sinks::is_output(const Taint& taint) const {
  if (!std::isnan(taint.value) || taint.site.pass != Pass::Forward || taint.site.model == nullptr)
    return false;
  return taint.origin->kind == Origin::Kind::Compiled || models_.count(taint.site.model) != 0;
}

void Sinks::in_output(const Taint& taint) {
  CallSite symptom = taint.site;
  symptom.module = symptom.model;
  const bool is_in_step = taint.needs_gradient && is_training(taint.site.model);
  if (is_in_step) in_step_ = taint.origin;
  host_.debugger.emit(event_for(taint, is_in_step ? Use::Returned : Use::Final, Sink::Output, symptom));
}

void Sinks::note_read(const Taint& taint, const Call& call) {
  const CallSite& reader = call.site;
  if (reader.op->has(kUnscales)) {
    if (!overflow_) overflow_ = event_for(taint, Use::Overflowed, Sink::Gradient, reader);
    return;
  }
  if (reader.pass != Pass::Forward) return;
  if (taint.origin != in_step_) {
    Taint output = taint;
    if (taint.origin->kind == Origin::Kind::Compiled && !reader.has(kCompiled) && !is_output(taint))
      output.site = taint.origin->site;
    if (reader.model != output.site.model && is_output(output)) in_output(output);
  }
  const bool compares = !call.results.empty() && call.results[0].scalar_type() == at::kBool;
  const bool hands_over = call.reads_back || (reader.op->has(kDetaches) && taint.origin != in_step_);
  if (compares || call.reads_back || reader.op->has(kInspects | kDetaches | kExports))
    looks_.insert_or_assign(innermost_line_at(reader), Look{taint, call.first_write});
  if (reader.op->has(kInspects) || (taint.is_scalar && (compares || hands_over)))
    note_inspection(taint, call);
}

void Sinks::note_inspection(const Taint& taint, const Call& call) {
  const CallSite& reader = call.site;
  if (taint.origin == in_step_) {
    if (!std::exchange(in_step_->was_inspected, true))
      host_.debugger.emit(event_for(taint, Use::Inspected, Sink::Loss, reader));
    return;
  }
  if (reader.model != nullptr) return;
  // A graph may take a whole step. Only its weights tell that from one that a GradScaler has skipped.
  if (const auto& graph = host_.last_graph_replay;
      graph && taint.is_scalar && taint.origin->site.op == graph->op) {
    const auto is_spoiled = [](const at::Tensor& weight) {
      return is_real(weight) && std::isnan(worst_value(weight));
    };
    if (std::ranges::any_of(host_.parameters.alive(), is_spoiled))
      host_.debugger.emit(event_for(taint, Use::Final, Sink::Loss, reader));
    return;
  }
  const bool trains = taint.needs_gradient && (last_model_ == nullptr || is_training(last_model_));
  if (taint.is_loss && taint.is_scalar && !trains && last_model_ != nullptr) {
    // An evaluation that asks whether its loss is finite can leave it out.
    if (call.reads_back && !taint.origin->was_inspected && !taint.origin->is_deliberate)
      host_.debugger.emit(event_for(taint, Use::Final, Sink::Loss, reader));
    taint.origin->was_inspected |= reader.op->has(kInspects);
    return;
  }
  // Scaled gradients overflow by design. So may a perplexity, but only in training could it be a loss.
  const bool is_gradient = ran_backward_ && !is_scaled_ && taint.origin->site.pass == Pass::Backward;
  const bool is_loss = !ran_backward_ && taint.needs_gradient && taint.is_scalar &&
                       (std::isnan(taint.value) || (trains && !taint.origin->is_deliberate));
  if (!is_gradient && !is_loss) return;
  taint.origin->was_inspected = true;
  inspected_ = event_for(taint, Use::Inspected, is_loss ? Sink::Loss : Sink::Gradient, reader);
}

void Sinks::note_absorbed(const Taint& taint, const CallSite& reader) {
  const Domain domain = reader.op->domain;
  const bool divides = domain == Domain::Quotient || domain == Domain::Reciprocal || domain == Domain::Root ||
                       domain == Domain::Power;
  if (divides && reader.pass == Pass::Forward && is_overflow(*taint.origin)) {
    host_.debugger.emit(event_for(taint, Use::Final, Sink::Zeros, reader));
  } else if (reader.pass == Pass::Forward && !reader.op->has(kSelects)) {
    taint.origin->was_mended = true;
  }
}

void Sinks::in_gradient(const Taint& taint) {
  if (is_scaled_ || in_step_ || unused_gradient_ || taint.origin->birth != 0) return;
  unused_gradient_.emplace(event_for(taint, Use::Final, Sink::Gradient, host_.graph.backward), taint.origin);
}

void Sinks::in_loss(const Taint& taint, const CallSite& backward) {
  if (taint.origin->site.has(kScaler)) return;  // The loss was finite until it was scaled.
  in_step_ = taint.origin;
  host_.debugger.emit(
      event_for(taint, taint.site.has(kScaler) ? Use::Final : Use::Backpropagated, Sink::Loss, backward));
  if (in_step_->was_inspected) host_.debugger.emit(event_for(taint, Use::Inspected, Sink::Loss, backward));
}

void Sinks::after_skipped_step(double loss_scale) {
  overflow_->loss_scale = loss_scale;
  host_.debugger.emit(*std::exchange(overflow_, std::nullopt));
}

void Sinks::in_state(const Taint& taint) {
  const Origin& origin = *taint.origin;
  if (!std::isnan(taint.value) && is_meant(host_, taint)) return;
  Sink sink = taint.needs_gradient ? Sink::Parameter : Sink::Buffer;
  if (taint.site.pass == Pass::Update)
    sink = origin.site.pass == Pass::Update ? Sink::Parameter : Sink::Gradient;
  host_.debugger.emit(event_for(taint, Use::Stored, sink, taint.site));
}

bool Sinks::set_off_assert(StorageId storage, const CallSite& site) {
  host_.monitor.sound_alarm();
  const Taint* taint = host_.taints.of(storage);
  if (taint != nullptr) host_.debugger.emit(event_for(*taint, Use::Final, Sink::Assert, site));
  return taint != nullptr || host_.taints.has_stopped();
}

void Sinks::leaves_process(const Taint& taint, const CallSite& site) {
  if (taint.origin->kind == Origin::Kind::Rank) return;
  NonFinite event = event_for(taint, Use::Sent, std::nullopt, site);
  if (taint.origin->datum) event.origin += c10::str(":", taint.origin->datum->sample);
  host_.debugger.emit(event);
}

void Sinks::sweep_state(bool only_written) {
  if (host_.taints.has_stopped() || host_.taints.all().empty()) return;
  ska::flat_hash_set<StorageId> suspects;
  for (auto& [storage, taint] : host_.taints.all()) {
    if (!may_be_state(taint) || (only_written && !taint.is_written) || taint.storage.expired()) continue;
    taint.is_swept = true;
    suspects.insert(storage);
  }
  if (suspects.empty()) return;
  for (const at::Tensor& tensor : host_.program.ask<std::vector<at::Tensor>>("known_state")) {
    if (!is_plain(tensor) || suspects.count(storage_of(tensor)) == 0) continue;
    Taint taint = *host_.taints.of(storage_of(tensor));
    taint.needs_gradient = tensor.requires_grad();  // Its alias through .data does not.
    in_state(taint);
  }
}

void Sinks::at_exit() {
  if (host_.taints.has_stopped()) return;
  if (inspected_) host_.debugger.emit(*inspected_);
  if (const auto& unused = unused_gradient_;
      unused && !unused->second->was_inspected && !unused->second->was_mended)
    host_.debugger.emit(unused->first);
  for (const auto& entry : host_.taints.all()) {
    // Tells an output that the program never read from the steps on the way, which a graph keeps alive.
    const Taint& taint = entry.second;
    const auto comes_later = [&](const Write& write) {
      return write.call > taint.write && write.site.model == taint.site.model;
    };
    if (taint.origin != in_step_ && is_output(taint) &&
        host_.history().first_since(taint.write, comes_later) == nullptr)
      in_output(taint);
  }
}

}  // namespace culprit::probes::adapter
