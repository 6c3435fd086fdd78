#include "origin.h"

#include <ATen/ExpandUtils.h>
#include <ATen/core/Reduction.h>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

constexpr std::size_t kMostOperands = 4;

NanTrace::Operand summarize(const at::Tensor& operand, const at::Tensor& result, std::int64_t flat) {
  const auto [low, high] = operand.aminmax();
  NanTrace::Operand summary{
      operand.sizes().vec(), dtype_name(operand.scalar_type()), {}, low.item<double>(), high.item<double>()};
  if (at::is_expandable_to(operand.sizes(), result.sizes()))
    summary.value = element_at(operand.expand(result.sizes()), flat);
  return summary;
}

bool is_row_finite(const at::Tensor& tensor, std::int64_t row) {
  return std::isfinite(worst_value(tensor[row]));
}

/// The sample behind a result, if only one row of the batch is spoiled.
std::optional<Datum> lone_sample(const Batch& batch, const at::Tensor& result, std::int64_t flat) {
  if (result.dim() == 0) return std::nullopt;
  const at::Tensor rows = result.isfinite().reshape({result.size(0), -1}).all(1);
  if (rows.logical_not().sum().item<std::int64_t>() != 1) return std::nullopt;
  std::optional<Datum> sample = Batches::sample_at(batch, result.sizes(), flat);
  if (sample) sample->position.reset();  // The result's axes need not be the sample's.
  return sample;
}

/// A loss for each sample, from the same op without its reduction. Undefined if that cannot be had.
at::Tensor unreduced(const Call& call) {
  if (!call.loss_arguments || !call.schema->handle) return {};
  torch::jit::Stack stack = *call.loss_arguments;
  const auto* operand = call.operands.begin();
  for (c10::IValue& argument : stack) {
    if (!argument.isTuple()) continue;
    if (operand == call.operands.end()) return {};
    argument = operand++->tensor;
  }
  stack[call.schema->reduction] = at::Reduction::None;
  call.schema->handle->callBoxed(stack);
  return stack[0].toTensor();
}

std::optional<Datum> sample_behind(const Batch& batch, const Call& call, const at::Tensor& result) {
  if (batch.samples.size() == 1) return Datum{batch.site, batch.samples[0]};
  const at::Tensor each = result.dim() == 0 ? unreduced(call) : result;
  return each.defined() ? lone_sample(batch, each, first_non_finite(each)) : std::nullopt;
}

/// Looks back past the ops that go unchecked, to whatever last touched the values.
const Write* last_unchecked_write(const History& history, WriteId last) {
  const Write* write = history.at(last);
  while (write != nullptr &&
         (write->change == Change::PartlyWritten || (write->has(kBounded) && write->sources != 0))) {
    const std::vector<WriteId> sources = history.sources_of(*write);
    write = history.at(write->change != Change::Made || sources.empty() ? write->previous : sources[0]);
  }
  return write != nullptr && write->change != Change::Found ? write : nullptr;
}

}  // namespace

std::shared_ptr<Origin> born_in(TorchHost& host, const Call& call, const at::Tensor& result) {
  auto origin = std::make_shared<Origin>(
      Origin{.site = call.site, .first_write = call.first_write, .is_deliberate = call.spells_non_finite});
  if (call.op().has(kImports)) origin->kind = Origin::Kind::Input;
  if (call.site.has(kCompiled)) origin->kind = Origin::Kind::Compiled;
  if (origin->is_deliberate || call.lands_later) return origin;

  const Unobserved unobserved;
  const std::int64_t flat = first_non_finite(result);
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    const bool is_count = call.op().has(kDivides) && c10::isIntegralType(tensor.scalar_type(), false);
    if (operand.is_written || !operand.is_read || !(is_real(tensor) || is_count)) continue;
    if (origin->operands.size() < kMostOperands) origin->operands.push_back(summarize(tensor, result, flat));
  }
  const Write* write = host.history().at(host.last_write(result));
  if (call.op().has(kDivides) && write != nullptr && write->op == &call.op() && !std::isnan(write->scalar))
    origin->operands.push_back({.value = write->scalar});
  if (host.saves_repros) {
    origin->repro = host.scripts.leading_to(call, result);
    for (const auto& [name, tensor] : named_operands(call))
      origin->repro.tensors.push_back({name, tensor.to(at::kCPU, /*non_blocking=*/false, /*copy=*/true)});
  }
  if (const Batch* batch = host.batches.of(host.batches.behind(host.last_write(result)))) {
    if (host.batches.holds_samples(*batch)) origin->datum = sample_behind(*batch, call, result);
    if (host.saves_repros) std::ranges::copy(batch->held(), std::back_inserter(origin->repro.tensors));
  }
  return origin;
}

std::shared_ptr<Origin> with_surviving_sample(TorchHost& host, const std::shared_ptr<Origin>& origin,
                                              const at::Tensor& result) {
  if (origin->kind != Origin::Kind::Sample || origin->birth != 0) return origin;
  const at::Tensor part = host.batches.part_for(*origin->batch, origin->first_write);
  if (!part.defined() || part.dim() == 0 || result.dim() == 0 || result.size(0) != part.size(0))
    return origin;
  const Unobserved unobserved;
  const std::int64_t row_length = part.numel() / part.size(0);
  if (!is_row_finite(result, origin->flat / row_length)) return origin;
  const std::int64_t row = coordinates(result.sizes(), first_non_finite(result))[0];
  if (is_row_finite(part, row)) return origin;

  auto other = std::make_shared<Origin>(*origin);
  other->flat = row * row_length + first_non_finite(part[row]);
  other->value = element_at(part, other->flat);
  other->datum = Batches::sample_at(*origin->batch, part.sizes(), other->flat);
  return other;
}

bool Origin::has_large_operand() const {
  return std::ranges::any_of(
      operands, [](const NanTrace::Operand& each) { return each.max > 2 || each.min.value_or(0) < -2; });
}

bool is_overflow(const Origin& origin) {
  return origin.kind == Origin::Kind::Op && !origin.is_deliberate && std::isinf(origin.value) &&
         origin.site.pass == Pass::Forward && origin.site.model != nullptr &&
         origin.site.op->can_overflow() && origin.site.op->domain != Domain::Exponent &&
         origin.has_large_operand();
}

std::shared_ptr<Origin> untracked_origin(TorchHost& host, WriteId last, const CallSite& reader) {
  using Kind = Origin::Kind;
  const auto from = [&](Kind kind, const CallSite& site) {
    return std::make_shared<Origin>(Origin{.kind = kind, .site = site, .first_write = last});
  };
  if (reader.has(kLoading)) return from(Kind::Checkpoint, reader);
  const Write* write = last_unchecked_write(host.history(), last);
  if (write != nullptr && write->change == Change::Exchanged) return from(Kind::Rank, write->site);
  if (write != nullptr && write->site.has(kLoading)) return from(Kind::Checkpoint, write->site);
  if (host.last_graph_replay) return from(Kind::Unknown, *host.last_graph_replay);
  // An op whose result was neither checked nor replayed may have made them, or only passed them on.
  const bool is_unchecked = write != nullptr && write->op != nullptr && !write->is_known_finite() &&
                            !write->has(kAllocates | kImports) && !write->site.has(kCompiled);
  if (is_unchecked && !host.last_compiled_site) return from(Kind::Unknown, write->site);
  if (host.last_compiled_site) return from(Kind::Compiled, *host.last_compiled_site);
  if (write != nullptr && write->has(kAllocates) && write->op->is_among("*empty*")) {
    // Inside a model, that is also how a custom kernel gets its result.
    const bool may_be_filled = write->site.model != nullptr || write->site.pass == Pass::Backward;
    return from(may_be_filled ? Kind::Unknown : Kind::Uninitialized, write->site);
  }
  return from(Kind::Input, write != nullptr && write->has(kImports) ? write->site : reader);
}

}  // namespace culprit::probes::adapter
