// Each file of this folder declares one family of ops.
#pragma once

#include "engine/ops/op.h"

namespace culprit::engine::ops {

void declare_activations(OpList& ops);
void declare_attention(OpList& ops);
void declare_class_losses(OpList& ops);
void declare_convolutions(OpList& ops);
void declare_ctc(OpList& ops);
void declare_distances(OpList& ops);
void declare_dropouts(OpList& ops);
void declare_embeddings(OpList& ops);
void declare_linear(OpList& ops);
void declare_normalizations(OpList& ops);
void declare_packing(OpList& ops);
void declare_padding(OpList& ops);
void declare_pointwise_losses(OpList& ops);
void declare_pooling(OpList& ops);
void declare_recurrent(OpList& ops);
void declare_resizing(OpList& ops);
void declare_sampling(OpList& ops);
void declare_softmax(OpList& ops);

}  // namespace culprit::engine::ops
