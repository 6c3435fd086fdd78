#include <ATen/ops/cat.h>
#include <ATen/ops/linalg_vector_norm.h>

#include "torch_host.h"

namespace culprit::probes::adapter {

/// All come to the host in one copy.
std::vector<ParameterSample> TorchHost::sample(std::span<const Handle> handles) {
  const Unobserved unobserved;
  std::vector<ParameterSample> samples(handles.size());
  std::vector<at::Tensor> parts;
  std::vector<std::vector<double>*> places;
  for (std::size_t i = 0; i < handles.size(); ++i) {
    const at::Tensor values = parameters.tensor_of(handles[i]);
    if (!is_plain(values) || !can_read(values) || (!parts.empty() && parts[0].device() != values.device()))
      continue;
    samples[i].dtype = dtype_name(values.scalar_type());
    for (const auto& [tensor, place] :
         {std::pair(values, &samples[i].values), {values.grad(), &samples[i].gradient}}) {
      if (!is_plain(tensor) || !tensor.is_non_overlapping_and_dense() || tensor.device() != values.device())
        continue;
      parts.push_back(tensor_on(tensor.storage(), tensor.scalar_type(),
                                {std::min(tensor.numel(), ParameterSample::kElements)}, {1},
                                tensor.storage_offset()));
      places.push_back(place);
    }
  }
  if (parts.empty()) return samples;
  const at::Tensor all = at::cat(parts).cpu().to(at::kDouble);
  const double* next = all.const_data_ptr<double>();
  for (std::size_t i = 0; i < parts.size(); next += parts[i++].numel())
    places[i]->assign(next, next + parts[i].numel());
  return samples;
}

std::vector<ParameterNorms> TorchHost::norms(std::span<const Handle> handles) {
  const Unobserved unobserved;
  const auto norm_of = [&](const at::Tensor& tensor) -> double {
    if (!is_plain(tensor) || !is_real(tensor) || !can_read(tensor)) return NAN;
    return at::linalg_vector_norm(tensor, 2, std::nullopt, false, at::kDouble).item<double>();
  };
  std::vector<ParameterNorms> norms;
  for (const Handle handle : handles) {
    const at::Tensor values = parameters.tensor_of(handle);
    norms.push_back(values.defined() ? ParameterNorms{norm_of(values), norm_of(values.grad())}
                                     : ParameterNorms());
  }
  return norms;
}

}  // namespace culprit::probes::adapter
