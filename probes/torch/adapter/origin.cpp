#include "origin.h"

#include <ATen/ExpandUtils.h>

namespace culprit::adapter {
namespace {

constexpr std::size_t kMaxOperands = 4;

OperandSummary summarize(const at::Tensor& operand, const at::Tensor& result, std::int64_t flat) {
  const auto [low, high] = operand.aminmax();
  OperandSummary summary{operand.sizes().vec(), operand.scalar_type(), low.item<double>(),
                         high.item<double>()};
  if (at::is_expandable_to(operand.sizes(), result.sizes())) {
    at::Tensor element = operand.expand(result.sizes());
    for (const std::int64_t index : coordinates(result.sizes(), flat)) element = element[index];
    summary.value = element.item<double>();
  }
  return summary;
}

/// The sample behind a result, if only one row of the batch is spoiled.
std::optional<Sample> lone_sample(const Batch& batch, const at::Tensor& result, std::int64_t flat) {
  if (result.dim() == 0) return std::nullopt;
  const at::Tensor rows = result.isfinite().reshape({result.size(0), -1}).all(1);
  if (rows.logical_not().sum().item<std::int64_t>() != 1) return std::nullopt;
  std::optional<Sample> sample = batches::sample_at(batch, result.sizes(), flat);
  if (sample) sample->position.reset();  // The result's axes need not be the sample's.
  return sample;
}

/// Looks back past the ops that go unchecked, to whatever last touched the values.
const Event* last_unchecked_event(const WeakStorage& storage, Moment before) {
  const Event* event = history::latest(storage._unsafe_get_target(), before);
  const auto alive = storage.lock();
  if (event != nullptr && alive && event->memory != alive->data()) return nullptr;
  const auto passes_through = [](const Event& seen) {
    return seen.change == Change::Detached || seen.change == Change::PartlyWritten ||
           (seen.effect == Effect::Bounded && seen.source_count != 0);
  };
  while (event != nullptr && passes_through(*event)) {
    const std::vector<StorageId> sources = history::sources_of(*event);
    const bool same_storage = event->change != Change::Made || sources.empty();
    event = history::latest(same_storage ? event->storage : sources[0], event->call);
  }
  return event;
}

}  // namespace

std::int64_t first_non_finite(const at::Tensor& tensor) {
  const Unobserved unobserved;
  const at::Tensor rank = tensor.isnan().to(at::kByte).add_(tensor.isfinite().logical_not());
  return rank.reshape(-1).argmax().item<std::int64_t>();
}

std::shared_ptr<Origin> born_in(const Call& call, const at::Tensor* result) {
  auto origin = std::make_shared<Origin>();
  origin->kind = call.site.has(kCompiled) ? "compiled" : call.op->effect == Effect::Imports ? "input" : "op";
  origin->site = call.site;
  origin->moment = call.moment;
  origin->is_deliberate = call.spells_non_finite;
  if (result == nullptr || origin->is_deliberate) return origin;

  const Unobserved unobserved;
  const std::int64_t flat = first_non_finite(*result);
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    if (operand.is_written || !operand.is_read || !is_real(tensor) || !on_host(tensor)) continue;
    if (origin->operands.size() < kMaxOperands) origin->operands.push_back(summarize(tensor, *result, flat));
  }
  if (saves_repros) {
    for (const auto& [name, tensor] : named_operands(call)) origin->kept.push_back({name, tensor.clone()});
  }
  if (const auto batch = batches::behind(storage_of(*result), history::now())) {
    origin->sample = lone_sample(*batch, *result, flat);
    if (saves_repros) origin->kept.insert(origin->kept.end(), batch->tensors.begin(), batch->tensors.end());
  }
  return origin;
}

std::shared_ptr<Origin> stranger_in(const WeakStorage& storage, const Site& reader, Moment before) {
  auto origin = std::make_shared<Origin>(Origin{.kind = "input", .site = reader, .moment = before});
  const auto from = [&](const char* kind, const Site& site) {
    origin->kind = kind;
    origin->site = site;
    return origin;
  };
  if (reader.has(kLoading)) return from("checkpoint", reader);
  const Event* event = last_unchecked_event(storage, before);
  if (event != nullptr && event->change == Change::Exchanged) return from("rank", event->site);
  if (event != nullptr && event->site.has(kLoading)) return from("checkpoint", event->site);
  if (last_compiled_site) return from("compiled", *last_compiled_site);
  if (event == nullptr) return origin;
  if (event->site.op->name.find("empty") != std::string::npos) return from("uninitialized", event->site);
  return event->effect == Effect::Imports ? from("input", event->site) : origin;
}

}  // namespace culprit::adapter
