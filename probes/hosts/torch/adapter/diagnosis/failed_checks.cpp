// What Sinks does when the program dies of a check on its values: its own, a library's or PyTorch's.
#include "torch_host.h"

namespace culprit::probes::adapter {

bool Sinks::in_check(const Taint& taint, const CallSite& site) {
  if (taint.origin->is_deliberate && !std::isnan(taint.value)) return false;
  // The first place where it did harm is its symptom.
  if (taint.origin->birth == 0)
    host_.debugger.emit(event_for(taint, NonFinite::Use::Final, NanTrace::Sink::Check, site));
  return true;
}

/// Only through truth values and counts. Numbers that were computed from a NaN and are finite have left it
/// out.
const Taint* Sinks::taint_behind(const Write& condition) const {
  const History& history = host_.history();
  for (std::set<WriteId> open{condition.id}; !open.empty();) {
    const Write* write = history.at(open.extract(*open.rbegin()).value());
    if (write == nullptr || (write->is_floating && write->change != Change::Read)) continue;
    const std::vector<WriteId> sources = history.sources_of(*write);
    const auto look = looks_.find(innermost_line_at(write->site));
    if (look != looks_.end() && std::ranges::count(sources, look->second.taint.write) > 0)
      return &look->second.taint;
    if (!write->has(kSelects)) open.insert(sources.begin(), sources.end());
  }
  return nullptr;
}

bool Sinks::failed_test(const Write& condition) {
  host_.monitor.sound_alarm();
  const Taint* taint = taint_behind(condition);
  return taint != nullptr && in_check(*taint, condition.site);
}

bool Sinks::failed_outside(const CallSite& site) {
  host_.monitor.sound_alarm();
  const auto last =
      std::ranges::max_element(looks_, {}, [](const auto& each) { return each.second.first_write; });
  if (last == looks_.end()) return false;
  const auto computes = [](const Write& write) {
    return write.is_floating && write.change == Change::Made && !write.has(kCopies);
  };
  return host_.history().first_since(last->second.first_write, computes) == nullptr &&
         in_check(last->second.taint, site);
}

}  // namespace culprit::probes::adapter
