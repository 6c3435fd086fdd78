#pragma once

#include "probes/hosts/engine/tick_observer.h"
#include "probes/hosts/engine/trace.h"

namespace culprit::probes {

/// Lets a shapes-only run find a bad label or token anywhere in the data. It traces the first step of each
/// phase, and launches just the kernels between the batch and the range checks again for every other batch.
/// The run is then sent to the first batch that fails, so that the finding comes from a real step.
class LabelScan : public TickObserver {
 public:
  explicit LabelScan(engine::Run& run) : run_(run) {}

  void before_tick() override;
  void after_tick() override;

 private:
  engine::Run& run_;
  std::optional<Trace> trace_;
};

}  // namespace culprit::probes
