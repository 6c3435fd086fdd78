#include "collations.h"

#include "diagnosis/value_trail.h"
#include "torch_host.h"

namespace culprit::probes::adapter {

std::vector<Making> Collations::makings_in(std::int64_t loader, const std::vector<NamedTensor>& parts) {
  constexpr std::size_t kMostParts = 1024;
  if (seen_.size() > kMostParts) seen_.clear();
  std::vector<Making> makings;
  for (const NamedTensor& part : parts) {
    const Write* write = host_.history().at(host_.last_write(part.tensor));
    if (write == nullptr || !part.tensor.is_cpu()) continue;
    const Range range = part.tensor.is_floating_point()          ? Range()
                        : write->change == Change::PartlyWritten ? range_of(part.tensor)
                                                                 : Range{write->low, write->high};
    Range& seen = seen_.try_emplace({loader, part.name}, Range{HUGE_VAL, -HUGE_VAL}).first->second;
    if (range.low >= seen.low && range.high <= seen.high) continue;
    if (!std::isfinite(range.high)) {
      add_makings(part, NAN, makings);
    } else {
      if (range.low < seen.low) add_makings(part, range.low, makings);
      if (range.high > seen.high) add_makings(part, range.high, makings);
      // Only a value between the two shows a blend.
      if (range.high - range.low > 1) add_makings(part, range.high - 0.5, makings);
    }
    seen.include(range);
  }
  return makings;
}

void Collations::add_makings(const NamedTensor& part, double value, std::vector<Making>& makings) const {
  const History& history = host_.history();
  const Write& last = *history.at(host_.last_write(part.tensor));
  const ValueTrail trail = trail_of(history, value, last.id);
  const Write* maker = maker_in_fetch(history, trail, value);
  const auto add = [&](const Write& write, double low, double high) {
    makings.emplace_back(part.name, low, high, maker != nullptr, write.op->name, place_of(write.site.line),
                         place_of(write.site.library));
  };
  const bool is_whole = value == std::trunc(value);
  if (maker == nullptr) {
    const Write* first = trail.first;
    if (is_whole && first != nullptr && first->op != nullptr && first->site.has(kFetching))
      add(*first, value, value);
  } else if (maker->has(kBlends)) {
    // A mask of bytes is not measured, and ends at 255.
    if (!part.tensor.is_floating_point())
      add(*maker, std::max(last.low, 0.0) + 1, (std::isnan(value) ? 255 : last.high) - 1);
  } else if (!maker->has(kCopies | kFills)) {
    add(*maker, last.low, last.high);
  } else if (is_whole) {
    add(*maker, value, value);
  }
}

}  // namespace culprit::probes::adapter
