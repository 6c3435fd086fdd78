#include "sequences.h"

#include <bit>

#include "torch_host.h"

namespace culprit::probes::adapter {

Sequences::Sequences(TorchHost& host, const CallSite& site) : host_(host) {
  host.history().last_before(host.history().now(), [&](const Write& write) {
    if (write.op == nullptr) return false;
    if (write.site.tick < site.tick || write.site.pass == Pass::Backward) return true;
    if (write.site.model == site.model) batch_ = host.batches.of(host.batches.behind(write.id));
    return batch_ != nullptr;
  });
  if (batch_ == nullptr) return;
  for (const Batch::Part& part : batch_->parts) {
    if (const at::Tensor tensor = host.batches.part_for(*batch_, part.write); tensor.defined())
      parts_.push_back(tensor);
  }
}

std::optional<Datum> Sequences::longest(double positions) const {
  if (batch_ == nullptr) return std::nullopt;
  const auto row = host_.program.ask<std::optional<std::int64_t>>("sequences.longest_row", parts_,
                                                                  batch_->samples.size(), positions);
  return row ? std::optional(Datum{batch_->site, batch_->samples[*row]}) : std::nullopt;
}

std::optional<OpRefused::TooLong> Sequences::too_long_for(const OpRefused& refusal) const {
  if (refusal.site.module == nullptr) return std::nullopt;
  std::vector<Shape> shapes;
  std::ranges::transform(refusal.operands, std::back_inserter(shapes), &OpRefused::Operand::shape);
  std::vector<std::int64_t> sizes;  // An op such as `expand` has the length only in its complaint.
  for (const char* at = refusal.reason.c_str(); (at = std::strchr(at, '(')) != nullptr;)
    sizes.push_back(std::strtoll(++at, nullptr, 10));
  const auto found = host_.program.ask<std::optional<std::tuple<std::uintptr_t, std::int64_t, std::int64_t>>>(
      "sequences.short_table", refusal.site.module, shapes, sizes);
  if (!found) return std::nullopt;
  const auto [table, positions, length] = *found;
  OpRefused::TooLong too_long{std::bit_cast<Handle>(table), length};
  const bool is_theirs = std::ranges::any_of(parts_, [&, length = length](const at::Tensor& part) {
    return part.dim() == 2 && part.size(1) == length;
  });
  if (const std::optional<Datum> datum = is_theirs ? longest(static_cast<double>(positions)) : std::nullopt)
    too_long.sample = datum->sample;
  return too_long;
}

}  // namespace culprit::probes::adapter
