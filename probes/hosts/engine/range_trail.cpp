#include "probes/hosts/engine/range_trail.h"

#include <cmath>

namespace culprit::probes {
namespace {

using namespace engine;

/// The elements that a written one was computed from, where the kernel makes that plain.
std::vector<Element> sources_of(const KernelWrite& write, double value) {
  const Launch& launch = *write.launch;
  const auto at = [&](const kernels::Array& array) {
    return launch.operand_for(array)->broadcast_at(write.position);
  };
  if (const auto* copy = std::get_if<kernels::Copy>(&launch.kernel)) return {at(copy->in)};

  std::vector<Element> sources;
  if (const auto* map = std::get_if<kernels::Map>(&launch.kernel)) {
    std::vector operands{&map->a, &map->b, &map->c};
    if (map->op == kernels::MapOp::Where && map->a.array) {
      operands = {at(map->a.array).value() != 0 ? &map->b : &map->c};
    }
    for (const kernels::Operand* operand : operands) {
      if (operand->array) sources.push_back(at(operand->array));
    }
  } else if (const auto* gather = std::get_if<kernels::Gather>(&launch.kernel)) {
    const Operand& table = *launch.operand_for(gather->in);
    const Element index = at(gather->index);
    Dims position = write.position;
    position[gather->axis] = static_cast<std::int64_t>(index.value());
    if (position[gather->axis] < 0) position[gather->axis] += table.array.shape[gather->axis];
    sources.push_back(table.before->from_batch ? Element{table.before, table.offset_at(position)} : index);
  } else {
    // Sorting, scattering and taking a maximum move values about.
    for (const Operand& operand : launch.operands) {
      if (!operand.reads || !operand.before->from_batch || operand.array.dtype != write.output->array.dtype)
        continue;
      operand.for_each_offset([&](std::int64_t offset) {
        if (sources.empty() && operand.before->at(offset) == value)
          sources.push_back({operand.before, offset});
      });
    }
  }
  return sources;
}

/// Prefers the value itself to one that was merely out of range too, and that to any from the batch.
std::optional<Element> best_source(const std::vector<Element>& sources, double value, const Range& range) {
  std::optional<Element> best;
  int best_score = 0;
  for (const Element& source : sources) {
    const bool from_batch = source.content->from_batch;
    const int score = !std::isfinite(source.value())                ? 4
                      : source.value() == value                     ? 3
                      : from_batch && !range.allows(source.value()) ? 2
                                                                    : static_cast<int>(from_batch);
    if (score > std::exchange(best_score, std::max(score, best_score))) best = source;
  }
  return best;
}

}  // namespace

RangeTrail follow_range_error(Trace& trace, const RangeError& error) {
  const Operand checked = trace.operand_of(error.values);
  Element element{checked.before, checked.offset_at(unravel(error.violation.index, error.values.shape()))};
  RangeTrail trail;
  std::optional<engine::ConfigSite> changer;  // The op that made the value what it is, from another bad one.
  while (true) {
    const double value = element.value();
    if (!std::isfinite(value) && !trail.maker) return {.non_finite = element};
    const KernelWrite write = find_writer(element);
    if (write.launch == nullptr) break;

    const bool is_copy = std::holds_alternative<kernels::Copy>(write.launch->kernel);
    const std::vector<Element> sources = sources_of(write, value);
    const std::optional<Element> source =
        is_copy ? sources.front() : best_source(sources, value, error.range);
    if (!trail.maker) {
      // A copy is at fault too if it is a cast that rounds a sound value.
      const bool passes_on = source && !error.range.allows(source->value());
      if (!passes_on) {
        trail.maker = changer.value_or(write.launch->site);
      } else if (!is_copy) {
        trail.carriers.push_back(write.launch->site);
        if (source->value() != value && !changer) changer = write.launch->site;
      }
    }
    if (!source) return trail;
    element = *source;
  }
  if (element.content->column) {
    trail.datum = element;
  } else if (!trail.maker) {
    trail.maker = element.content->written_at;
  }
  return trail;
}

}  // namespace culprit::probes
