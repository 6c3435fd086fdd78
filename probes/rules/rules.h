// One function for each rule. docs/incidents.md lists the evidence that each reads.
#pragma once

#include "probes/rules/wording.h"

namespace culprit::probes::rules {

Wording device_assert(const Facts& facts);
Wording inplace_conflict(const Facts& facts);
Wording eval_rnn_backward(const Facts& facts);
Wording non_finite(const Facts& facts);
Wording graph_reuse(const Facts& facts);
Wording no_grad_path(const Facts& facts);
Wording leaf_inplace(const Facts& facts);
Wording invalid_op(const Facts& facts);

Wording missing_zero_grad(const Facts& facts);
Wording eval_in_train_mode(const Facts& facts);
Wording broadcast_loss(const Facts& facts);
Wording double_softmax(const Facts& facts);
Wording untrained_parameter(const Facts& facts);

Wording loss_regression(const Facts& facts);

}  // namespace culprit::probes::rules
