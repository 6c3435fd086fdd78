#include "engine/ops/nn/families.h"

namespace culprit::engine {

void declare_nn_ops(OpList& ops) {
  using namespace ops;
  for (const auto declare :
       {declare_activations, declare_softmax, declare_linear, declare_convolutions, declare_pooling,
        declare_normalizations, declare_dropouts, declare_embeddings, declare_padding, declare_resizing,
        declare_sampling, declare_distances, declare_ctc, declare_class_losses, declare_pointwise_losses,
        declare_recurrent, declare_packing, declare_attention}) {
    declare(ops);
  }
}

}  // namespace culprit::engine
