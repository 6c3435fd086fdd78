#include "integer_ranges.h"

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// For values that cannot be read now. What only copies values, or fills them in, stays within what it was
/// given.
Range inferred_range(const History& history, const Call& call, WriteId id, Range range) {
  const Write* write = history.at(id);
  if (write == nullptr || !write->has(kCopies | kSelects | kFills)) return {};
  if (write->op->is_among("*zeros* *ones* *pad*")) range.include({0, 1});
  const std::vector<WriteId> sources = history.sources_of(*write);
  auto source = sources.begin();
  for (const Operand& operand : call.operands) {
    if (!operand.is_read || source == sources.end()) continue;
    const Write* earlier = history.at(*source++);
    if (operand.tensor.scalar_type() == at::kBool && call.operands.size() > 1) continue;  // A mask.
    if (operand.tensor.is_cpu() && !operand.is_written) {
      range.include(range_of(operand.tensor));
    } else if (earlier != nullptr && earlier->change != Change::PartlyWritten) {
      range.include({earlier->low, earlier->high});
    } else {
      return {};
    }
    if (write->has(kSelects)) break;
  }
  return range.low <= range.high ? range : Range();
}

}  // namespace

void note_integer_ranges(TorchHost& host, const Call& call, Range literals) {
  const bool holds_garbage = call.op().has(kAllocates);
  call.for_each_output([&](const at::Tensor& tensor, const Operand* /*operand*/) {
    if (tensor.is_floating_point() && !holds_garbage) return;
    const WriteId write = host.last_write(tensor);
    const bool can_read =
        tensor.is_cpu() ? !call.lands_later : host.monitor.is_exact() && host.can_read(tensor);
    Range range;
    if (!holds_garbage)
      range = can_read ? range_of(tensor) : inferred_range(host.history(), call, write, literals);
    host.history().set_range(write, range.low, range.high);
    // Labels and uninitialised weights are made once, at the start, and can do harm long after.
    const CallSite& site = call.site;
    if (site.tick == 0 && site.model == nullptr && site.pass == Pass::Forward && !site.has(kFetching))
      host.history().pin(write);
  });
}

}  // namespace culprit::probes::adapter
