#include "probes/run/growth.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "probes/run/measure.h"

namespace culprit::probes {
namespace {

using namespace engine;

constexpr std::int64_t kTicksShown = 24;

struct Reading {
  double magnitude;
  engine::Site writer;
  std::optional<double> learning_rate;
};
using Readings = std::map<std::string, Reading>;

Readings read_magnitudes(Run& run, const std::set<std::string>& names) {
  Readings readings;
  for_each_lasting(run, [&](Symbol name, const Tensor& tensor) {
    if (!names.contains(name.text())) return;
    const Optimizer* optimizer = run.inventory().optimizer_of(tensor);
    readings[name.text()] = {largest_magnitude(tensor), tensor.buffer().written_at,
                             optimizer ? optimizer->setting(tensor, "lr") : std::nullopt};
  });
  return readings;
}

bool has_left(double initial, double magnitude) {
  return std::isfinite(magnitude) && magnitude >= std::max(1.0, 4 * initial);
}

/// Healthy training takes a weight to a few times its initial size, and does so slowly.
bool has_run_away(double initial, const std::vector<Reading>& history) {
  const double magnitude = history.back().magnitude;
  const bool far = magnitude >= std::max(10.0, 30 * initial);
  const bool fast = history.front().magnitude > 0 && has_left(history.front().magnitude, magnitude);
  return has_left(initial, magnitude) && (far || (fast && history.back().writer.pass == Pass::Update));
}

class OutlierWatcher : public Probe {
 public:
  explicit OutlierWatcher(Run& run) : run_(run) {}

  void on_batch(std::size_t column, const Tensor& values) override {
    Content batch(values->storage->buffer);
    batch.column = column;
    batch.batch_shape = values.shape();
    if (const auto outlier = find_outlier(run_, batch)) by_tick.emplace(outlier->when.tick, *outlier);
  }

  std::map<std::int64_t, Datum> by_tick;

 private:
  Run& run_;
};

}  // namespace

Ancestors ancestors_of(const Launch& launch) {
  Ancestors ancestors;
  std::unordered_set<const Content*> seen;
  for (std::vector<const Launch*> open{&launch}; !open.empty();) {
    const Launch* next = open.back();
    open.pop_back();
    for (const Operand& operand : next->operands) {
      const Content* content = operand.before;
      const bool matters = operand.reads || operand.array.numel() < content->buffer->count();
      if (!matters || !seen.insert(content).second) continue;
      if (content->name != Symbol()) {
        ancestors.lasting.insert(content->name.text());
      } else if (content->column) {
        ancestors.batches.push_back(content);
      } else if (content->producer != nullptr) {
        open.push_back(content->producer);
      }
    }
  }
  return ancestors;
}

std::optional<Growth> find_growth(Replayer& replayer, std::int64_t tick, const std::set<std::string>& names) {
  Run& run = replayer.run;
  replayer.rewind_to(0);
  const Readings at_start = read_magnitudes(run, names);
  replayer.rewind_to(tick);
  std::set<std::string> grown;
  for (const auto& [name, now] : read_magnitudes(run, names)) {
    // Running statistics only follow the activations.
    const bool follows = now.writer.op.text().ends_with("_norm") || now.writer.when.phase < 0;
    if (!follows && has_left(at_start.contains(name) ? at_start.at(name).magnitude : 0, now.magnitude))
      grown.insert(name);
  }
  if (grown.empty()) return std::nullopt;

  replayer.rewind_to(std::max<std::int64_t>(tick - kTicksShown, 0));
  const std::int64_t first_step = run.cursor().steps_completed;
  OutlierWatcher outliers(run);
  std::map<std::string, std::vector<Reading>> histories;
  for (std::int64_t now = run.cursor().moment.tick; now <= tick; ++now) {
    if (now == tick || run.cursor().stage == Run::Stage::Step) {
      for (const auto& [name, reading] : read_magnitudes(run, grown)) histories[name].push_back(reading);
    }
    if (now < tick) replayer.run_tick(&outliers);
  }

  std::optional<Growth> earliest;
  const auto rank = [](const Growth& growth) {
    return std::tuple(growth.driver.when.tick, growth.driver.pass != Pass::Update, -growth.magnitudes.back());
  };
  for (const auto& [name, history] : histories) {
    const double initial = at_start.contains(name) ? at_start.at(name).magnitude : history.front().magnitude;
    if (!has_run_away(initial, history)) continue;
    const auto onset = std::ranges::find_if(
        history, [&](const Reading& reading) { return has_left(initial, reading.magnitude); });
    Growth growth{name, onset->writer, initial, first_step, {}, onset->learning_rate};
    for (const Reading& reading : history) growth.magnitudes.push_back(reading.magnitude);
    if (!earliest || rank(growth) < rank(*earliest)) earliest = std::move(growth);
  }
  if (earliest && outliers.by_tick.contains(earliest->driver.when.tick)) {
    earliest->outlier = outliers.by_tick.at(earliest->driver.when.tick);
  }
  return earliest;
}

}  // namespace culprit::probes
