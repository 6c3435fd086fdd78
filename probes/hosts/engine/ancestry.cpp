#include "probes/hosts/engine/ancestry.h"

#include <unordered_set>

#include "probes/hosts/engine/measure.h"
#include "probes/hosts/engine/samples.h"

namespace culprit::probes {
namespace {

using Point = NanTrace::Series::Point;

std::map<std::string, Point> measure(EngineHost& host, const std::set<std::string>& names) {
  std::map<std::string, Point> points;
  for_each_lasting(host.run, [&](engine::Symbol name, const engine::Tensor& tensor) {
    if (!names.contains(name.text())) return;
    const engine::Optimizer* optimizer = host.run.inventory().optimizer_of(tensor);
    points[name.text()] = {largest_magnitude(tensor), host.sites(tensor.buffer().written_at),
                           optimizer != nullptr ? optimizer->setting(tensor, "lr") : std::nullopt};
  });
  return points;
}

class BatchWatcher : public TickObserver {
 public:
  BatchWatcher(EngineHost& host, std::vector<NanTrace::Peaks>& batches) : host_(host), batches_(batches) {}

  void on_batch(std::size_t column, const engine::Tensor& values) override {
    Content batch(values->storage->buffer);
    batch.column = column;
    batch.batch_shape = values.shape();
    if (auto peaks = peaks_of(host_, batch)) batches_.push_back(std::move(*peaks));
  }

 private:
  EngineHost& host_;
  std::vector<NanTrace::Peaks>& batches_;
};

void add_series(EngineHost& host, std::int64_t tick, const std::set<std::string>& names,
                NanTrace::Ancestry& ancestry) {
  Replayer& replayer = host.replayer;
  replayer.rewind_to(replayer.first_tick());
  const std::map<std::string, Point> at_start = measure(host, names);
  replayer.rewind_to(std::max(tick - NanTrace::kSeriesLength, replayer.first_tick()));
  const std::int64_t first_step = host.run.cursor().steps_completed;
  BatchWatcher watcher(host, ancestry.batches);
  std::map<std::string, std::vector<Point>> series;
  for (std::int64_t now = host.run.cursor().moment.tick; now <= tick; ++now) {
    if (now == tick || host.run.cursor().stage == engine::Run::Stage::Step) {
      for (const auto& [name, point] : measure(host, names)) series[name].push_back(point);
    }
    if (now < tick) replayer.run_tick(&watcher);
  }
  for (auto& [name, points] : series) {
    const double initial = (at_start.contains(name) ? at_start.at(name) : points.front()).magnitude;
    ancestry.lasting.push_back({name, initial, first_step, std::move(points)});
  }
}

}  // namespace

std::function<NanTrace::Ancestry()> ancestry_of(EngineHost& host, const Launch& overflow) {
  NanTrace::Ancestry ancestry;
  std::set<std::string> names;
  std::unordered_set<const Content*> seen;
  for (std::vector<const Launch*> open{&overflow}; !open.empty();) {
    const Launch* next = open.back();
    open.pop_back();
    for (const Operand& operand : next->operands) {
      const Content* content = operand.before;
      const bool matters = operand.reads || operand.array.numel() < content->buffer->count();
      if (!matters || !seen.insert(content).second) continue;
      if (content->name != engine::Symbol()) {
        names.insert(content->name.text());
      } else if (content->column) {
        if (auto peaks = peaks_of(host, *content)) ancestry.batches.push_back(std::move(*peaks));
      } else if (content->producer != nullptr) {
        open.push_back(content->producer);
      }
    }
  }
  return [&host, ancestry, names, tick = overflow.site.when.tick]() mutable {
    add_series(host, tick, names, ancestry);
    return ancestry;
  };
}

}  // namespace culprit::probes
