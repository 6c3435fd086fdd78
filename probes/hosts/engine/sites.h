// The engine's sites as rules and reports hold them.
#pragma once

#include "engine/config/config.h"
#include "engine/tensor/config_site.h"
#include "kernels/dims.h"
#include "probes/core/history.h"

namespace culprit::probes {

/// A place in the config, with its line's text.
Site site_in(const engine::Config& config, const Location& where);

inline Shape shape_of(const kernels::Dims& dims) { return {dims.begin(), dims.end()}; }

/// A line's handle is its Location, and a module's is the text of its path.
class Sites {
 public:
  explicit Sites(const engine::Config& config);

  CallSite operator()(const engine::ConfigSite& site);
  Site describe(const CallSite& site) const;

 private:
  /// What is worked out once for each name.
  struct Meaning {
    const Op* op = nullptr;
    Handle model = nullptr;
  };

  Meaning& meaning_of(engine::Symbol name);

  const engine::Config& config_;
  std::vector<Meaning> meanings_;  ///< By symbol.
  /// For each phase that never reaches a backward(): the line of its name, which stands for all of it.
  std::vector<std::optional<Location>> evaluations_;
};

}  // namespace culprit::probes
