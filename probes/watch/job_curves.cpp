#include "probes/watch/job_curves.h"

#include <algorithm>

#include "probes/report/curve.h"

namespace culprit::probes::watch {
namespace {

/// A suite of tests may train thousands of models.
constexpr std::size_t kMostPhases = 16;

const Json& points_of(const Record& record) {
  static const Json kNoPoints = Json::array();
  return record.kind == "curves" && record.fields.contains("points") ? record.fields["points"] : kNoPoints;
}

std::optional<std::int64_t> count_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || !found->is_number_integer() || found->get<std::int64_t>() < 0)
    return std::nullopt;
  return found->get<std::int64_t>();
}

/// The last stage of a pipeline may be the only one with a loss.
std::int64_t leading_rank(Records records) {
  std::optional<std::pair<bool, std::int64_t>> best;
  for (const Record& record : records) {
    for (const Json& point : points_of(record)) {
      const std::pair candidate(!point.contains("loss"), count_in(record.fields, "rank").value_or(0));
      best = std::min(best.value_or(candidate), candidate);
    }
  }
  return best ? best->second : 0;
}

void add_values(const Json& point, std::int64_t step, const std::string& phase, Report& report) {
  const auto number = [&](const char* name) { return number_in(point.value(name, Json())); };
  if (const auto loss = number("loss")) add_point(report.curves[phase]["loss"], step, *loss);
  if (const auto norm = number("gradient_norm")) add_point(report.gradient_norms[phase], step, *norm);
  for (const char* name : kMeasures) {
    if (const auto value = number(name)) add_point(report.curves[phase][name], step, *value);
  }
}

}  // namespace

void add_curves(Records records, Report& report) {
  const std::int64_t rank = leading_rank(records);
  std::map<std::tuple<std::string, std::int64_t, std::int64_t>, std::string> phases;
  for (const Record& record : records) {
    if (count_in(record.fields, "rank").value_or(0) != rank) continue;
    for (const Json& point : points_of(record)) {
      const std::optional<std::int64_t> series = count_in(point, "series"), step = count_in(point, "step");
      if (!series || !step) continue;
      const std::tuple key(record.launch, record.pid, *series);
      if (phases.size() < kMostPhases)
        phases.try_emplace(key, phases.empty() ? "train" : "train_" + std::to_string(phases.size() + 1));
      if (const auto phase = phases.find(key); phase != phases.end())
        add_values(point, *step, phase->second, report);
    }
  }
}

}  // namespace culprit::probes::watch
