#pragma once

#include "engine/tensor/observer.h"
#include "probes/run/ledger.h"

namespace culprit::probes {

/// Listens to a run.
class Probe : public engine::Observer {
 public:
  virtual void before_tick() {}
  virtual void after_tick() {}
  /// The run has ended without an error. It is `whole` if no step was left out.
  virtual void at_end(bool /*whole*/) {}
};

/// Thrown by a probe to end the run at the point where PyTorch would raise.
struct Stop {};

std::unique_ptr<Probe> make_graph_probe(Ledger& ledger);     ///< inplace-conflict, graph-reuse
std::unique_ptr<Probe> make_rnn_probe(Ledger& ledger);       ///< eval-rnn-backward
std::unique_ptr<Probe> make_cut_probe(Ledger& ledger);       ///< no-grad-path
std::unique_ptr<Probe> make_training_probe(Ledger& ledger);  ///< missing-zero-grad, untrained-parameter
std::unique_ptr<Probe> make_loss_probe(Ledger& ledger);      ///< broadcast-loss, double-softmax
std::unique_ptr<Probe> make_mode_probe(Ledger& ledger);      ///< eval-in-train-mode

}  // namespace culprit::probes
