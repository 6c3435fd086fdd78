#include <algorithm>
#include <cmath>

#include "probes/run/faults.h"
#include "probes/run/growth.h"
#include "probes/run/harm_finder.h"
#include "probes/run/non_finite_trail.h"
#include "probes/run/phases.h"
#include "probes/run/range_trail.h"
#include "probes/run/sample_search.h"

namespace culprit::probes {
namespace {

using namespace engine;

constexpr std::size_t kTraceBudget = std::size_t{2} << 30;

Json describe_operands(const Birth& birth) {
  const bool elementwise = is_elementwise(birth.launch->kernel);
  Json operands = Json::array();
  const auto describe = [&](const Operand& operand) {
    double low = HUGE_VAL, high = -HUGE_VAL;
    operand.for_each_offset([&](std::int64_t offset) {
      low = std::min(low, operand.before->at(offset));
      high = std::max(high, operand.before->at(offset));
    });
    operands.push_back({{"shape", json_dims(operand.array.shape)},
                        {"dtype", name_of(operand.array.dtype)},
                        {"min", json_number(low)},
                        {"max", json_number(high)}});
    if (elementwise) operands.back()["value"] = json_number(operand.broadcast_at(birth.position).value());
  };
  if (const auto* map = std::get_if<kernels::Map>(&birth.launch->kernel)) {
    if (map->op == kernels::MapOp::Where) return operands;  // It computes nothing from them.
    for (const kernels::Operand* operand : {&map->a, &map->b, &map->c}) {
      if (operand->array) {
        describe(*birth.launch->operand_for(operand->array));
      } else if (operand->scalar != 0) {
        operands.push_back({{"value", json_number(operand->scalar)}});
      }
    }
    return operands;
  }
  for (const Operand& operand : birth.launch->operands) {
    if (operand.reads && kernels::is_floating(operand.array.dtype)) describe(operand);
  }
  return operands;
}

/// " in the backward of `linear` in model.0", or as much of that as the site has.
std::string within(const Site& site) {
  const std::string op =
      fmt::format(" in {}`{}`", site.pass == "backward" ? "the backward of " : "", site.op);
  return (site.op.empty() ? "" : op) + (site.module.empty() ? "" : " in " + site.module);
}

/// One traced replay, and what it shows.
class Inquiry {
 public:
  Inquiry(Ledger& ledger, Replayer& replayer, const Masks& masks, const std::set<std::int64_t>& ticks)
      : ledger_(ledger), replayer_(replayer), masks_(masks), finder_(ledger.run, masks, trace_) {
    const std::optional<RangeError> assertion = replayer.trace(ticks, trace_, &finder_);
    harm_ = finder_.first;
    if (const auto element = assertion ? follow_range_error(trace_, *assertion).non_finite : std::nullopt) {
      harm_ = {"assert", {}, assertion->site, *element};
      kernel_ = assertion->violation.kernel;
    }
    if (harm_ && harm_->element.content != nullptr) trail_ = follow_non_finite(trace_, harm_->element);
  }

  bool reproduced() const { return harm_.has_value(); }
  std::size_t bytes_held() const { return trace_.bytes_held(); }

  /// The tick that wrote the value, if the trail ends there because that tick was not traced.
  std::optional<std::int64_t> earlier_tick() const {
    const Content* first = trail_.first.content;
    if (first == nullptr || trail_.is_born || first->column || first->written_at.when.phase < 0)
      return std::nullopt;
    return first->written_at.when.tick;
  }

  Incident conclude() {
    incident_.symptom = incident_.cause = ledger_.site(harm_->site);
    incident_.symptom.kernel = kernel_;
    evidence() = {{"origin", "unknown"}, {"harm", harm_->kind}, {"layers", finder_.layers}};
    if (harm_->tensor != Symbol()) evidence()["tensor"] = harm_->tensor.text();
    if (trail_.first.content == nullptr) return incident_;

    evidence()["value"] = json_number(harm_->element.value());
    evidence()["born"] = json_number(trail_.first.value());
    const std::vector<Site> path = path_of_trail();
    if (trail_.is_born) {
      blame_birth();
    } else if (trail_.first.content->column) {
      blame_datum(datum_at(ledger_.run, trail_.first));
    } else {
      blame_older_value();
    }
    incident_.chain = chain_between(incident_.cause, path, incident_.symptom);
    add_lost_attributes();
    return incident_;
  }

 private:
  Json& evidence() { return incident_.evidence; }

  std::vector<Site> path_of_trail() const {
    std::vector<Site> path;
    double before = trail_.first.value();
    for (auto step = trail_.steps.rbegin(); step != trail_.steps.rend(); ++step) {
      path.push_back(ledger_.site(step->write.launch->site));
      if (std::isinf(std::exchange(before, step->value)) && std::isnan(step->value)) {
        path.back().label = "the Inf becomes NaN" + within(path.back());
      }
    }
    return path;
  }

  /// A module that keeps its own state goes wrong under DataParallel, though its code is right without.
  void add_lost_attributes() {
    if (!incident_.cause.replica) return;
    for (const auto& module : ledger_.run.inventory().modules()) {
      if (module->path.text() != incident_.cause.module) continue;
      for (const Symbol name : attributes_set_by_forward(ledger_.run.config(), module->type_name())) {
        const Value* value = module->find(name);
        if (value != nullptr && value->is_tensor() && value->tensor().buffer().written_at.when.phase >= 0)
          continue;
        evidence()["lost_attributes"].push_back(name.text());
      }
    }
  }

  void blame_datum(const Datum& datum) {
    incident_.cause = site_of(ledger_, datum);
    evidence()["origin"] = "sample";
    evidence()["born"] = json_number(datum.value);
    const IsBad is_bad = [&](double value) { return !std::isfinite(value) || value == datum.value; };
    describe_datum(ledger_.run, datum, is_bad, evidence());
    count_offenders(ledger_.run, datum, is_bad, evidence());
  }

  void blame_op(const Birth& birth) {
    const engine::Site& site = birth.launch->site;
    incident_.cause = ledger_.site(site);
    evidence()["origin"] = "op";
    evidence()["operands"] = describe_operands(birth);
    evidence()["dtype"] = name_of(birth.output->array.dtype);
    if (site.pass == Pass::Update) evidence().update(Json(finder_.optimizer_settings));
  }

  void blame_birth() {
    const Birth& birth = trail_.steps.back().write;
    blame_op(birth);
    if (is_overflow(trace_, trail_) && blame_source_of_size(*birth.launch)) return;
    add_spoiling_sample(*birth.launch);
  }

  /// An overflow is seldom the fault of the op in which it happens.
  bool blame_source_of_size(const Launch& overflow) {
    const Ancestors ancestors = ancestors_of(overflow);
    for (const Content* batch : ancestors.batches) {
      if (const std::optional<Datum> outlier = find_outlier(ledger_.run, *batch)) {
        blame_datum(*outlier);
        return true;
      }
    }
    const std::optional<Growth> growth = find_growth(replayer_, overflow.site.when.tick, ancestors.lasting);
    if (!growth) return false;
    incident_.cause = ledger_.site(growth->driver);
    evidence()["origin"] = "growth";
    evidence()["growth"] = {{"tensor", growth->tensor},
                            {"initial", growth->initial},
                            {"first_step", growth->first_step},
                            {"magnitudes", growth->magnitudes}};
    if (growth->learning_rate && growth->driver.pass == Pass::Update)
      evidence()["lr"] = *growth->learning_rate;
    if (growth->outlier) blame_datum(*growth->outlier);
    return true;
  }

  void add_spoiling_sample(const Launch& birth) {
    const Moment& when = birth.site.when;
    if (when.tick != harm_->site.when.tick || birth.site.pass == Pass::Update) return;
    if (const auto sample = find_spoiling_sample(replayer_, masks_, when)) {
      evidence()["sample"] = *sample;
      evidence()["split"] = ledger_.run.split_of(when.phase).config().name;
    }
  }

  /// The value is older than anything traced: a loaded weight, a constant, or out of the budget's reach.
  void blame_older_value() {
    const engine::Site& writer = trail_.first.content->written_at;
    incident_.cause = ledger_.site(writer);
    if (incident_.cause.pointer.starts_with("/weights/")) {
      evidence()["origin"] = "checkpoint";
      return;
    }
    if (writer.when.phase >= 0) return;
    evidence()["origin"] = "op";
    // An infinite constant is a mask, and meant. The fault is where it stopped being one.
    const auto spoiler = std::find_if(trail_.steps.rbegin(), trail_.steps.rend(),
                                      [](const auto& step) { return std::isnan(step.value); });
    if (std::isnan(trail_.first.value()) || spoiler == trail_.steps.rend()) return;
    evidence()["born"] = json_number(spoiler->value);
    blame_op(spoiler->write);
    add_spoiling_sample(*spoiler->write.launch);
  }

  Ledger& ledger_;
  Replayer& replayer_;
  const Masks& masks_;
  Trace trace_;
  HarmFinder finder_;
  std::optional<HarmFinder::Harm> harm_;
  std::string kernel_;
  NonFiniteTrail trail_;
  Incident incident_{"non-finite"};
};

/// Traces the failing tick, and then ever more around each earlier one that the value leads to.
std::optional<Incident> inquire(Ledger& ledger, Replayer& replayer, const Masks& masks, std::int64_t tick) {
  std::set<std::int64_t> ticks{tick};
  for (std::int64_t reach = 1;; reach *= 2) {
    Inquiry inquiry(ledger, replayer, masks, ticks);
    if (!inquiry.reproduced()) return std::nullopt;
    const std::optional<std::int64_t> earlier = inquiry.earlier_tick();
    if (!earlier || ticks.contains(*earlier) || inquiry.bytes_held() > kTraceBudget / 2)
      return inquiry.conclude();
    for (std::int64_t more = std::max<std::int64_t>(*earlier - reach + 1, 0); more <= *earlier; ++more)
      ticks.insert(more);
  }
}

}  // namespace

Incident explain_non_finite(Ledger& ledger, Replayer& replayer, const Masks& masks, const Moment& when) {
  ledger.run.context().backend->take_non_finite_flag();
  const std::vector<std::string> poisoned = find_poisoned(ledger.run.inventory(), masks);
  std::optional<Incident> incident = inquire(ledger, replayer, masks, when.tick);
  if (!incident && replayer.forget_checkpoints()) incident = inquire(ledger, replayer, masks, when.tick);
  if (!incident) {
    const Site phase = ledger.site({.where = &ledger.run.config().phases[when.phase].where, .when = when});
    incident = {"non-finite", phase, phase, {}, {{"origin", "unknown"}, {"reproduced", false}}};
  }
  incident->evidence["poisoned"] = poisoned;
  return *incident;
}

}  // namespace culprit::probes
