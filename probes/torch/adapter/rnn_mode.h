// eval-rnn-backward: cuDNN refuses a backward through an RNN that ran in eval mode. Predicted on any device.
#pragma once

#include "graph.h"

namespace culprit::adapter::rnn_mode {

/// An RNN module was put in eval mode at `site`.
void note_eval(const void* module, const Site& site);

/// Whether a call with these arguments would fail in backward on a GPU. If so, remembers why.
bool note_forward(const Call& call, c10::ArrayRef<const c10::IValue> arguments);

/// Backward has reached a node of such a call.
void report(const Forward& forward);

}  // namespace culprit::adapter::rnn_mode
