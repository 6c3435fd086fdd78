#include "probes/hosts/engine/label_scan.h"

#include <algorithm>
#include <numeric>

namespace culprit::probes {
namespace {

using namespace engine;

/// The launches that lead from a batch to the range checks, and what they start from.
struct Slice {
  std::vector<const Launch*> launches;
  std::set<const Content*> batches, constants;
};

Slice slice_of(const Trace& trace) {
  Slice slice;
  std::set<const Launch*> needed;
  for (auto launch = trace.launches().rbegin(); launch != trace.launches().rend(); ++launch) {
    const bool checks_batch = std::holds_alternative<kernels::CheckRange>(launch->kernel) &&
                              launch->operands.front().before->from_batch;
    if (!checks_batch && !needed.contains(&*launch)) continue;
    slice.launches.push_back(&*launch);
    for (const Operand& operand : launch->operands) {
      const Content* content = operand.before;
      if (!operand.reads && operand.array.numel() == content->buffer->count()) continue;
      if (content->column) {
        slice.batches.insert(content);
      } else if (content->from_batch) {
        needed.insert(content->producer);
      } else {
        slice.constants.insert(content);
      }
    }
  }
  std::ranges::reverse(slice.launches);
  return slice;
}

/// Whether other values could give other shapes, so that the launches cannot just be repeated.
bool depends_on_values(const Slice& slice) {
  return std::ranges::any_of(slice.launches, [](const Launch* launch) {
    return std::holds_alternative<kernels::Nonzero>(launch->kernel);
  });
}

bool passes(const Slice& slice, const Split& split, const Rows& rows) {
  kernels::Backend& backend = *context().backend;
  for (const Content* batch : slice.batches) split.load_into(*batch->buffer, *batch->column, rows);
  for (const Content* constant : slice.constants) {
    const std::vector<std::byte>& bytes = constant->bytes();
    if (!bytes.empty()) backend.upload(constant->buffer->data(), bytes.data(), bytes.size());
  }
  return std::ranges::all_of(slice.launches, [&](const Launch* launch) {
    backend.launch(launch->kernel);
    return !std::holds_alternative<kernels::CheckRange>(launch->kernel) || !backend.take_range_violation();
  });
}

}  // namespace

void LabelScan::before_tick() {
  const Run::Cursor& next = run_.cursor();
  if (next.stage != Run::Stage::Step || next.moment.epoch > 0 || next.moment.step > 0) return;
  trace_.emplace().resume(run_);
}

void LabelScan::after_tick() {
  if (!trace_) return;
  trace_->pause(run_);
  const int phase = run_.context().site.when.phase;
  const Slice slice = slice_of(*trace_);
  if (depends_on_values(slice)) {
    run_.include_all_steps(phase);
  } else if (!slice.launches.empty() && run_.steps_in(phase) > 1) {
    const auto state = run_.checkpoint();
    trace_->freeze();
    const Split& split = run_.split_of(phase);
    Rows rows((*slice.batches.begin())->batch_shape[0]);
    const std::int64_t size = std::ssize(rows);
    for (std::int64_t first = 0; first < split.samples(); first += size) {
      std::iota(rows.begin(), rows.end(), std::min(first, split.samples() - size));
      if (passes(slice, split, rows)) continue;
      run_.include_step(phase, std::clamp<std::int64_t>(first / size, 1, run_.steps_in(phase) - 1), rows);
      break;
    }
    run_.restore(*state);
  }
  trace_.reset();
}

}  // namespace culprit::probes
