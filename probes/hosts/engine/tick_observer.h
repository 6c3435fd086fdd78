#pragma once

#include "engine/run/run.h"
#include "engine/tensor/observer.h"

namespace culprit::probes {

/// Listens to a run, one tick at a time.
class TickObserver : public engine::Observer {
 public:
  virtual void before_tick() {}
  virtual void after_tick() {}
};

}  // namespace culprit::probes
