#include "harm.h"

#include "growth.h"
#include "taint.h"

namespace culprit::adapter::harm {
namespace {

/// How many boundaries later the list of what is poisoned is still brought up to date.
constexpr int kFollowUps = 2;
constexpr int kMaxLeads = 8;

struct Harm {
  Taint taint;
  const char* kind;
  Site symptom;
  bool diverged = false;
  bool reached_backward = false;  ///< The latest backward() came from it.
  bool updated_since = false;
  bool was_looked_at = false;  ///< The program may have seen it, and so chosen to skip the step.
  bool spreads_in_update = false;
  std::string tensor;
  std::size_t poisoned = 0;  ///< How many tensors the last record listed.
};

struct Judge {
  std::optional<Harm> provisional, certain;
  int follow_ups = kFollowUps;
  int leads = 0;
  bool has_run_backward = false, has_trained = false;
  Growth growth;
  ska::flat_hash_set<const void*> models;
};

Judge& judge = *new Judge;

void add_origin(Incident& incident, const Origin& origin) {
  incident.set("origin", origin.kind).set("born", origin.value).set("dtype", dtype_name(origin.dtype));
  py::list operands;
  for (const OperandSummary& summary : origin.operands) {
    py::dict operand;
    operand["shape"] = summary.shape;
    operand["dtype"] = dtype_name(summary.dtype);
    if (summary.value) operand["value"] = *summary.value;
    operand["min"] = summary.low;
    operand["max"] = summary.high;
    operands.append(operand);
  }
  if (!operands.empty()) incident.set("operands", operands);
  if (origin.sample) origin.sample->add_to(incident);
  if (origin.mask) incident.passes(*origin.mask, "the -inf comes from here");
  incident.keep(origin.kept);
}

/// Leaves out masks, which were never finite.
std::vector<std::string> poisoned_in(const Incident& incident) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : incident.state()) {
    const Taint* taint = taint::of(storage_of(tensor));
    if (!is_real(tensor) || (taint != nullptr && taint->origin->is_deliberate && !taint->is_written))
      continue;
    Reading reading(tensor);
    Reading::collect(std::array{&reading});
    if (!std::isfinite(reading.value())) names.push_back(name);
  }
  return names;
}

enum class Verdict : std::uint8_t { Provisional, Skipped, Certain };

void write(Harm& harm, Verdict verdict) {
  const Origin& origin = *harm.taint.origin;
  const Site& cause = harm.diverged ? judge.growth.update_site() : origin.site;
  const std::string key = key_of("non-finite", origin.site);
  if (verdict != Verdict::Certain && !is_news(c10::str(key, ":", static_cast<int>(verdict)))) return;

  Incident incident("non-finite", cause, harm.symptom);
  add_origin(incident, origin);
  incident.set("value", harm.taint.value).set("harm", harm.kind);
  if (harm.tensor.empty()) harm.tensor = incident.name_of(harm.taint.storage._unsafe_get_target());
  if (!harm.tensor.empty()) incident.set("tensor", harm.tensor);
  if (harm.diverged) {
    judge.growth.add_to(incident);
    incident.passes(origin.site, "the values overflow here in the end");
  }
  if (cause.pass == Pass::Update) {
    for (const auto [name, value] : py::dict(program.attr("optimizer_settings")())) {
      incident.set(name.cast<std::string>().c_str(), value);
    }
  }
  if (harm.taint.became_nan) incident.passes(*harm.taint.became_nan, "the infinity becomes NaN here");
  if (verdict == Verdict::Skipped) incident.set("skipped", true);
  if (verdict == Verdict::Certain && std::string_view(harm.kind) != "assert") {
    const std::vector<std::string> poisoned = poisoned_in(incident);
    if (judge.follow_ups < kFollowUps && !std::exchange(harm.spreads_in_update, false) &&
        poisoned.size() <= harm.poisoned)
      return;
    harm.poisoned = poisoned.size();
    if (!poisoned.empty()) incident.set("poisoned", poisoned);
  }
  // In the middle of an update, the list of what is poisoned has only begun.
  const bool is_early =
      verdict == Verdict::Certain && judge.follow_ups == kFollowUps && harm.spreads_in_update;
  incident.write(key, verdict == Verdict::Provisional || is_early ? "provisional" : "incident");
}

Harm harm_by(const Taint& taint, const char* kind, const Site& symptom) {
  const Origin& origin = *taint.origin;
  const bool could_be_overflow =
      (origin.is("op") || origin.is("compiled")) && !origin.is_deliberate && !origin.mask;
  return {taint, kind, symptom, could_be_overflow && judge.growth.has_diverged()};
}

bool is_suspect(const Taint& taint) {
  return judge.provisional && judge.provisional->taint.origin == taint.origin;
}

void dismiss_provisional() {
  if (judge.provisional) write(*judge.provisional, Verdict::Skipped);
  judge.provisional.reset();
}

/// The first harm that an origin did is its symptom.
void confirm(const Harm& harm) {
  if (is_done()) return;
  const bool continues = is_suspect(harm.taint);
  judge.certain = continues ? *judge.provisional : harm;
  judge.certain->spreads_in_update = harm.symptom.pass == Pass::Update;
  if (continues) judge.provisional.reset();
  dismiss_provisional();
  write(*judge.certain, Verdict::Certain);
}

void settle_provisional(bool training_went_on_without_it) {
  training_went_on_without_it&& judge.provisional->was_looked_at ? dismiss_provisional()
                                                                 : confirm(Harm(*judge.provisional));
}

void suspect(const Harm& harm) {
  if (is_done() || is_suspect(harm.taint)) return;
  // Nothing has been skipped while nothing else has been trained either, so the first suspect stays.
  if (judge.provisional && !judge.has_trained) return;
  if (judge.provisional) settle_provisional(true);
  if (is_done()) return;
  judge.provisional = harm;
  write(*judge.provisional, Verdict::Provisional);
}

bool is_training(const void* module) {
  const InPython python;
  return program.attr("is_training")(reinterpret_cast<std::uintptr_t>(module)).cast<bool>();
}

bool is_output(const Taint& taint) {
  if (!std::isnan(taint.value) || taint.site.pass != Pass::Forward) return false;
  return taint.site.outermost != nullptr &&
         (taint.origin->is("compiled") || judge.models.count(taint.site.outermost) != 0);
}

void in_output(const Taint& taint) {
  Site symptom = taint.site;
  symptom.module = symptom.outermost;
  const Harm harm = harm_by(taint, "output", symptom);
  taint.needs_gradient&& is_training(taint.site.outermost) ? suspect(harm) : confirm(harm);
}

/// Tells an output that the program never read from the steps on the way, which a graph keeps alive.
bool is_last_result(const Taint& taint) {
  const auto comes_later = [&](const Event& event) {
    return event.call > taint.moment && event.site.outermost == taint.site.outermost;
  };
  return history::first_since(taint.moment, comes_later) == nullptr;
}

/// A buffer that a module assigns afresh may be a mask that it has built, so there only NaN counts.
bool may_be_state(const Taint& taint) {
  return !taint.is_swept && !taint.origin->is_deliberate && taint.site.pass != Pass::Backward &&
         !taint.site.has(kConstructing) &&
         (taint.is_written || (taint.site.module != nullptr && std::isnan(taint.value)));
}

}  // namespace

bool is_done() { return judge.certain.has_value(); }

void note_call(const Call& call) {
  if (call.site.outermost == nullptr || judge.models.count(call.site.outermost) != 0) return;
  if (call.op->is_learning || std::ranges::any_of(call.operands, is_parameter, &Operand::tensor)) {
    judge.models.insert(call.site.outermost);
  }
}

void note_read(const Taint& taint, const Site& reader) {
  if (is_done() || reader.pass != Pass::Forward) return;
  if (is_suspect(taint)) {
    judge.provisional->was_looked_at |= taint.is_scalar || reader.op->effect == Effect::Inspects;
    return;
  }
  if (reader.outermost != taint.site.outermost && is_output(taint)) {
    in_output(taint);
    if (is_suspect(taint)) note_read(taint, reader);
    return;
  }
  const bool leaves_compiled_region = taint.origin->is("compiled") && !reader.has(kCompiled);
  if (leaves_compiled_region &&
      is_output({.storage = taint.storage, .value = taint.value, .site = taint.origin->site})) {
    Taint output = taint;
    output.site = taint.origin->site;
    return in_output(output);
  }
  const bool checks_loss = reader.op->effect == Effect::Inspects && taint.needs_gradient && taint.is_scalar;
  if (checks_loss && !reader.outermost && std::isnan(taint.value) && judge.has_trained) {
    Harm harm = harm_by(taint, "loss", reader);
    harm.was_looked_at = true;
    suspect(harm);
  }
}

void in_loss(const Taint& taint, const Site& backward) {
  judge.has_run_backward = true;
  if (taint.origin->site.has(kScaler)) return;  // The loss was finite until it was scaled.
  if (taint.site.has(kScaler)) return confirm(harm_by(taint, "loss", backward));
  suspect(harm_by(taint, "loss", backward));
  if (judge.provisional) judge.provisional->reached_backward = true;
}

void note_finite_loss(StorageId loss, Moment moment) {
  judge.has_run_backward = true;
  if (!judge.provisional) return;
  const StorageId spoiled = judge.provisional->taint.storage._unsafe_get_target();
  const auto is_spoiled = [&](const Event& event) { return event.storage == spoiled; };
  judge.provisional->reached_backward = history::find_ancestor(loss, moment, is_spoiled) != nullptr;
}

void in_state(const Taint& taint) {
  const Origin& origin = *taint.origin;
  const bool is_meant = origin.is_deliberate || taint.site.has(kConstructing) || taint.site.has(kLoading);
  if (is_meant && !std::isnan(taint.value)) return;
  const bool is_parameter = taint.needs_gradient || taint.site.pass == Pass::Update;
  const bool came_as_gradient = taint.site.pass == Pass::Update && origin.site.pass != Pass::Update;
  confirm(harm_by(taint, came_as_gradient ? "gradient" : is_parameter ? "parameter" : "buffer", taint.site));
}

void note_update(StorageId parameter, double magnitude, const Site& site) {
  if (!judge.has_run_backward || site.has(kLoading)) return;
  judge.has_trained = true;
  judge.growth.note(parameter, magnitude, site);
  if (judge.provisional) judge.provisional->updated_since = true;
}

bool set_off_assert(StorageId storage, const Site& site) {
  if (treat_cpu_as_device) taint::catch_up();
  if (const Taint* taint = taint::of(storage)) confirm(harm_by(*taint, "assert", site));
  return is_done();
}

void leaves_process(const Taint& taint, const Site& site) {
  const Origin& origin = *taint.origin;
  if (origin.is("rank")) return;
  const std::string key =
      c10::str(key_of("lead", origin.site), ":", origin.sample ? origin.sample->index : -1);
  if (judge.leads == kMaxLeads || !is_news(key)) return;
  ++judge.leads;
  Incident incident("non-finite", origin.site, site);
  add_origin(incident, origin);
  incident.write(key, "lead");
}

void sweep_state(bool only_written) {
  if (is_done()) return;
  ska::flat_hash_set<StorageId> suspects;
  for (auto& [storage, taint] : taint::all()) {
    if (!may_be_state(taint) || (only_written && !taint.is_written) || taint.storage.expired()) continue;
    taint.is_swept = true;
    suspects.insert(storage);
  }
  if (suspects.empty()) return;
  const InPython python;
  for (const at::Tensor& tensor : program.attr("known_state")().cast<std::vector<at::Tensor>>()) {
    if (!is_plain(tensor) || suspects.count(storage_of(tensor)) == 0) continue;
    Taint taint = *taint::of(storage_of(tensor));
    taint.needs_gradient = tensor.requires_grad();  // Its alias through .data does not.
    in_state(taint);
  }
}

void at_boundary() {
  taint::catch_up();
  if (is_done()) {
    if (judge.follow_ups == 0) return;
    --judge.follow_ups;
    return write(*judge.certain, Verdict::Certain);
  }
  sweep_state(false);
  if (judge.provisional && judge.provisional->updated_since) {
    settle_provisional(!judge.provisional->reached_backward);
  }
  judge.growth.end_round();
}

void at_exit(bool died) {
  at_boundary();
  for (const auto& [storage, taint] : taint::all()) {
    if (!is_done() && is_last_result(taint) && is_output(taint)) in_output(taint);
  }
  if (!judge.provisional) return;
  settle_provisional(judge.has_trained && !died);
}

}  // namespace culprit::adapter::harm
