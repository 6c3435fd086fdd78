// Has scaled_dot_product_attention use one fused kernel wherever the CPU has one. Otherwise it is composed.

#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice.h>

#include "host.h"

namespace sim {
namespace {

std::int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                              const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                              std::optional<double> scale, bool enable_gqa) {
  const InsideKernel inside;
  // Only their layouts matter, and a traced tensor has no more than that.
  const auto on_host = [](const at::Tensor& tensor) {
    return view_of(c10::Storage::create_legacy(c10::kCPU), tensor).set_requires_grad(tensor.requires_grad());
  };
  const std::optional<at::Tensor> host_mask =
      mask && mask->defined() ? std::optional(on_host(*mask)) : std::nullopt;
  return at::_fused_sdp_choice(on_host(query), on_host(key), on_host(value), host_mask, dropout, is_causal,
                               scale, enable_gqa);
}

}  // namespace
}  // namespace sim

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(_fused_sdp_choice_stub, &sim::choose_attention)
}
