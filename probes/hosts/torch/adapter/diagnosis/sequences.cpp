#include "sequences.h"

#include <bit>

#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

std::vector<at::Tensor> parts_of(TorchHost& host, const Batch& batch) {
  std::vector<at::Tensor> parts;
  for (const Batch::Part& part : batch.parts) {
    if (const at::Tensor tensor = host.batches.part_for(batch, part.write); tensor.defined())
      parts.push_back(tensor);
  }
  return parts;
}

std::optional<Datum> longest_in(TorchHost& host, const Batch& batch, double positions) {
  const auto row = host.program.ask<std::optional<std::int64_t>>(
      "sequences.longest_row", parts_of(host, batch), batch.samples.size(), positions);
  return row ? std::optional(Datum{batch.site, batch.samples[*row]}) : std::nullopt;
}

/// The numbers in "The size of tensor a (41) must match the size of tensor b (32)".
std::vector<std::int64_t> sizes_in(const std::string& reason) {
  std::vector<std::int64_t> sizes;
  for (std::size_t open = reason.find('('); open != std::string::npos; open = reason.find('(', open + 1))
    sizes.push_back(std::strtoll(&reason[open + 1], nullptr, 10));
  return sizes;
}

}  // namespace

std::optional<Datum> longest_sample(TorchHost& host, const CallSite& site, double positions) {
  const Batch* batch = nullptr;
  host.history().last_before(host.history().now(), [&](const Write& write) {
    if (write.op == nullptr) return false;
    if (write.site.tick < site.tick || write.site.pass == Pass::Backward) return true;
    if (write.site.model == site.model) batch = host.batches.of(host.batches.behind(write.id));
    return batch != nullptr;
  });
  return batch != nullptr ? longest_in(host, *batch, positions) : std::nullopt;
}

std::optional<OpRefused::TooLong> find_too_long(TorchHost& host, const OpRefused& refusal) {
  std::vector<Shape> shapes;
  std::ranges::transform(refusal.operands, std::back_inserter(shapes), &OpRefused::Operand::shape);
  const auto found = host.program.ask<std::optional<std::tuple<std::uintptr_t, std::int64_t, std::int64_t>>>(
      "sequences.short_table", refusal.site.module, shapes, sizes_in(refusal.reason));
  if (!found) return std::nullopt;
  OpRefused::TooLong too_long{std::bit_cast<Handle>(std::get<0>(*found)), std::get<2>(*found)};
  // The model may not have read the batch yet, but it would have refused an earlier one of that length.
  const auto is_that_long = [&](const at::Tensor& part) {
    return part.dim() == 2 && part.size(1) == too_long.length;
  };
  for (const Batch& batch : host.batches.recent()) {
    if (std::ranges::none_of(parts_of(host, batch), is_that_long)) continue;
    const std::optional<Datum> datum = longest_in(host, batch, static_cast<double>(std::get<1>(*found)));
    if (datum) too_long.sample = datum->sample;
    break;
  }
  return too_long;
}

}  // namespace culprit::probes::adapter
