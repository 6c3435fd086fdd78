// The host's answers on who set a run up. culprit_watch/set_up.py keeps the journal behind them.
#include <bit>

#include "torch_host.h"

namespace culprit::probes::adapter {

std::string TorchHost::driver_of(const CallSite& site) {
  return site.line != nullptr ? program.ask<std::string>("set_up.driver_of", place_of(site.line)) : "";
}

std::string TorchHost::last_driver() { return program.ask<std::string>("set_up.last_driver"); }

std::string TorchHost::package_of(const CallSite& site) {
  return site.library != nullptr ? program.ask<std::string>("places.package_at", place_of(site.library)) : "";
}

std::optional<SetUpCall> TorchHost::set_up(SetUp what, Handle module, double number) {
  if (what == SetUp::Data) {
    if (const std::optional<CallSite> site = batches.last_driven()) return SetUpCall{*site, last_driver()};
  }
  const auto noted = program.ask<std::optional<std::pair<Place, std::string>>>("set_up.call_behind",
                                                                               name_of(what), module, number);
  if (noted) return SetUpCall{{.line = sites.line_at(noted->first)}, noted->second};

  // Weights that were never cast have the type that they were built or loaded with.
  if (what != SetUp::Layer && !(what == SetUp::Precision && program.ask<bool>("set_up.is_half", module)))
    return std::nullopt;
  for (const std::uintptr_t layer : program.ask<std::vector<std::uintptr_t>>("set_up.layers_near", module)) {
    const auto built = built_at.find(std::bit_cast<Handle>(layer));
    if (built != built_at.end()) return SetUpCall{built->second, package_of(built->second)};
  }
  return std::nullopt;
}

}  // namespace culprit::probes::adapter
