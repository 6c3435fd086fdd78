#include <algorithm>
#include <cmath>

#include "probes/core/wording.h"
#include "probes/hosts/engine/ancestry.h"
#include "probes/hosts/engine/config_code.h"
#include "probes/hosts/engine/fault_traces.h"
#include "probes/hosts/engine/non_finite_trail.h"
#include "probes/hosts/engine/range_trail.h"
#include "probes/hosts/engine/sample_search.h"
#include "probes/hosts/engine/samples.h"
#include "probes/hosts/engine/sink_finder.h"

namespace culprit::probes {
namespace {

using namespace engine;

constexpr std::size_t kTraceBudget = std::size_t{2} << 30;

std::vector<NanTrace::Operand> describe_operands(const KernelWrite& write) {
  const bool elementwise = is_elementwise(write.launch->kernel);
  std::vector<NanTrace::Operand> operands;
  const auto describe = [&](const Operand& operand) {
    double low = HUGE_VAL, high = -HUGE_VAL;
    operand.for_each_offset([&](std::int64_t offset) {
      low = std::min(low, operand.before->at(offset));
      high = std::max(high, operand.before->at(offset));
    });
    operands.push_back(
        {shape_of(operand.array.shape), std::string(name_of(operand.array.dtype)), {}, low, high});
    if (elementwise) operands.back().value = operand.broadcast_at(write.position).value();
  };
  if (const auto* map = std::get_if<kernels::Map>(&write.launch->kernel)) {
    if (map->op == kernels::MapOp::Where) return operands;  // It computes nothing from them.
    for (const kernels::Operand* operand : {&map->a, &map->b, &map->c}) {
      if (operand->array) {
        describe(*write.launch->operand_for(operand->array));
      } else if (operand->scalar != 0) {
        operands.push_back({.value = operand->scalar});
      }
    }
    return operands;
  }
  for (const Operand& operand : write.launch->operands) {
    if (operand.reads && kernels::is_floating(operand.array.dtype)) describe(operand);
  }
  return operands;
}

/// One traced replay, and what it shows.
class Replay {
 public:
  Replay(EngineHost& host, const std::set<std::int64_t>& ticks)
      : host_(host), finder_(host.run, host.masks, trace_) {
    const std::optional<RangeError> assertion = host.replayer.trace(ticks, trace_, &finder_);
    hit_ = finder_.first;
    if (const auto element = assertion ? follow_range_error(trace_, *assertion).non_finite : std::nullopt) {
      hit_ = {NanTrace::Sink::Assert, {}, assertion->site, *element};
      found_.kernel = assertion->violation.kernel;
    }
    if (hit_ && hit_->element.content != nullptr) trail_ = follow_non_finite(trace_, hit_->element);
  }

  bool reproduced() const { return hit_.has_value(); }
  std::size_t bytes_held() const { return trace_.bytes_held(); }

  /// The tick that wrote the value, if the trail ends there because that tick was not traced.
  std::optional<std::int64_t> earlier_tick() const {
    const Content* first = trail_.first.content;
    if (first == nullptr || trail_.is_born || first->column ||
        first->written_at.when.tick < host_.replayer.first_tick())
      return std::nullopt;
    return first->written_at.when.tick;
  }

  NanTrace conclude() {
    found_.symptom = found_.cause = host_.sites(hit_->site);
    found_.sink = hit_->kind;
    found_.tensor = hit_->tensor.text();
    found_.layers = finder_.layers;
    found_.learning_rate = finder_.learning_rate;
    found_.epsilon = finder_.epsilon;
    if (trail_.first.content == nullptr) return found_;

    found_.value = hit_->element.value();
    found_.born = trail_.first.value();
    add_path();
    if (trail_.is_born) {
      const KernelWrite& write = trail_.steps.back().write;
      blame_op(write);
      if (is_overflow(trace_, trail_)) found_.overflow = ancestry_of(host_, *write.launch);
    } else if (trail_.first.content->column) {
      found_.origin = NanTrace::Origin::Sample;
      found_.datum = datum_at(host_, trail_.first);
      found_.cause = found_.datum->site;
    } else {
      older_than_trace();
    }
    add_lost_attributes();
    return found_;
  }

 private:
  void add_path() {
    double before = trail_.first.value();
    for (auto step = trail_.steps.rbegin(); step != trail_.steps.rend(); ++step) {
      Link& link = found_.path.emplace_back(Link{host_.sites(step->write.launch->site)});
      if (std::isinf(std::exchange(before, step->value)) && std::isnan(step->value)) {
        const Site site = host_.sites.describe(link.site);
        link.label = "the Inf becomes NaN" +
                     phrase(" in {}", (site.pass == "backward" ? "the backward of " : "") + actor(site, ""));
      }
    }
  }

  /// A module that keeps its own state goes wrong under DataParallel, though its code is right without.
  void add_lost_attributes() {
    if (found_.cause.replica < 0) return;
    for (const auto& module : host_.run.inventory().modules()) {
      if (&module->path.text() != found_.cause.module) continue;
      for (const Symbol name : attributes_set_by_forward(host_.run.config(), module->type_name())) {
        const Value* value = module->find(name);
        if (value != nullptr && value->is_tensor() && value->tensor().buffer().written_at.when.phase >= 0)
          continue;
        found_.lost_attributes.push_back(name.text());
      }
    }
  }

  void blame_op(const KernelWrite& write) {
    const engine::ConfigSite& site = write.launch->site;
    found_.origin = NanTrace::Origin::Op;
    found_.cause = host_.sites(site);
    found_.operands = describe_operands(write);
    found_.dtype = name_of(write.output->array.dtype);
    if (site.when.tick != hit_->site.when.tick || site.pass == engine::Pass::Update) return;
    found_.spoiling_sample = [&host = host_, when = site.when] {
      const std::optional<std::int64_t> sample = find_spoiling_sample(host.replayer, host.masks, when);
      return sample ? std::optional(sample_in(host, when, *sample)) : std::nullopt;
    };
  }

  /// A loaded weight, a constant, or a value out of the budget's reach.
  void older_than_trace() {
    const engine::ConfigSite& writer = trail_.first.content->written_at;
    found_.cause = host_.sites(writer);
    if (is_loaded(writer)) found_.origin = NanTrace::Origin::Checkpoint;
    if (is_loaded(writer) || writer.when.phase >= 0) return;
    found_.origin = NanTrace::Origin::Op;
    // An infinite constant is a mask, and meant. The fault is where it stopped being one.
    const auto spoiler = std::find_if(trail_.steps.rbegin(), trail_.steps.rend(),
                                      [](const auto& step) { return std::isnan(step.value); });
    if (std::isnan(trail_.first.value()) || spoiler == trail_.steps.rend()) return;
    found_.born = spoiler->value;
    blame_op(spoiler->write);
  }

  EngineHost& host_;
  Trace trace_;
  SinkFinder finder_;
  std::optional<SinkFinder::Hit> hit_;
  NonFiniteTrail trail_;
  NanTrace found_;
};

/// Traces the failing tick, and then ever more around each earlier one that the value leads to.
std::optional<NanTrace> trace_back_from(EngineHost& host, std::int64_t tick) {
  std::set<std::int64_t> ticks{tick};
  for (std::int64_t reach = 1;; reach *= 2) {
    Replay replay(host, ticks);
    if (!replay.reproduced()) return std::nullopt;
    const std::optional<std::int64_t> earlier = replay.earlier_tick();
    if (!earlier || ticks.contains(*earlier) || replay.bytes_held() > kTraceBudget / 2)
      return replay.conclude();
    for (std::int64_t more = std::max(*earlier - reach + 1, host.replayer.first_tick()); more <= *earlier;
         ++more)
      ticks.insert(more);
  }
}

}  // namespace

NonFinite non_finite_in(EngineHost& host, const Moment& when, NonFinite::Use use) {
  const auto trace = [&host, when] {
    const std::int64_t tick = std::max(when.tick, host.replayer.first_tick());
    std::optional<NanTrace> found = trace_back_from(host, tick);
    if (!found && host.replayer.forget_checkpoints()) found = trace_back_from(host, tick);
    const CallSite phase = host.sites({.where = &host.run.config().phases[when.phase].where, .when = when});
    return found.value_or(NanTrace{.cause = phase, .symptom = phase, .reproduced = false});
  };
  return {.use = use, .birth = when.tick, .trace = trace};
}

}  // namespace culprit::probes
