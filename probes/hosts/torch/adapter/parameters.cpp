#include "parameters.h"

#include "torch_host.h"

namespace culprit::probes::adapter {

void Parameters::note_operands(const Call& call) {
  for (const Operand& operand : call.operands) {
    const at::Tensor& tensor = operand.tensor;
    if (!tensor.requires_grad()) continue;
    Storages::Entry& entry = host_.storages.of(tensor);
    // nn.Parameter(result) detaches it, and then has its memory.
    const int session = call.op().has(kDetaches) && !entry.is_parameter ? -1 : host_.session;
    if (std::exchange(entry.read_in, session) == host_.session) continue;
    const at::Tensor base(tensor.is_view() ? tensor._base() : tensor);
    if (!is_parameter(base)) continue;
    note_use(known_.at(add(base)));
    entry.is_parameter = true;
    const Write* made = host_.debugger.history.at(entry.last_write);
    if (made != nullptr && made->is_known_finite()) entry.initial = made->high;
  }
}

Handle Parameters::add(const at::Tensor& parameter) {
  const Handle handle = parameter.unsafeGetTensorImpl();
  const auto known = known_.find(handle);
  if (known == known_.end() || known->second.is_for_now)
    known_.insert_or_assign(handle, Known{WeakTensor(parameter.getIntrusivePtr()), added_++});
  // Each time, since FSDP replaces a shard's memory when the model first runs.
  for (const at::Tensor& shard : plain_parts_of(parameter)) {
    Storages::Entry& entry = host_.storages.of(shard);
    entry.is_shard = entry.is_parameter = true;
  }
  return handle;
}

Handle Parameters::add_for_now(const at::Tensor& parameter) {
  const Handle handle = parameter.unsafeGetTensorImpl();
  known_.try_emplace(handle, Known{.tensor = WeakTensor(parameter.getIntrusivePtr()), .is_for_now = true});
  return handle;
}

at::Tensor Parameters::tensor_of(Handle parameter) const {
  const auto known = known_.find(parameter);
  return known != known_.end() ? lock(known->second.tensor) : at::Tensor();
}

std::vector<at::Tensor> Parameters::plain_parts_of(const at::Tensor& wrapper) const {
  if (!wrapper.defined() || !wrapper.key_set().has(c10::DispatchKey::Python)) return {};
  auto parts = host_.program.ask<std::vector<at::Tensor>>("inner_tensors", wrapper);
  std::erase_if(parts, std::not_fn(is_plain));
  return parts;
}

bool Parameters::is_dormant(const Known& known) const { return known.used_in != host_.session; }

void Parameters::note_use(Known& known) {
  has_new_ones_in_use |= std::exchange(known.used_in, host_.session) != host_.session;
}

bool Parameters::is_in_use(const at::Tensor& parameter) const {
  const auto known = known_.find(parameter.unsafeGetTensorImpl());
  return known != known_.end() && !is_dormant(known->second);
}

void Parameters::note_old_gradients() {
  if (host_.session == 0) return;
  for (const auto& [handle, known] : known_) {
    const at::Tensor tensor = is_dormant(known) ? lock(known.tensor) : at::Tensor();
    if (tensor.defined() && is_plain(tensor.grad())) host_.last_write(tensor.grad());
  }
}

std::vector<at::Tensor> Parameters::gradients() const {
  std::vector<at::Tensor> gradients;
  for (const auto& [handle, known] : known_) {
    const at::Tensor tensor = lock(known.tensor);
    if (!tensor.defined() || (is_dormant(known) && is_plain(tensor))) continue;
    const std::size_t first = gradients.size();
    if (is_plain(tensor.grad())) gradients.push_back(tensor.grad());
    std::ranges::move(plain_parts_of(tensor.grad()), std::back_inserter(gradients));
    for (const at::Tensor& gradient : std::span(gradients).subspan(first))
      host_.storages.of(gradient).is_gradient_of_weight = known.is_module_parameter.value_or(true);
  }
  return gradients;
}

std::optional<ParameterState> Parameters::state_of(Handle parameter) {
  const at::Tensor tensor = tensor_of(parameter);
  if (!is_plain(tensor)) return std::nullopt;
  return ParameterState{
      storage_of(tensor), host_.last_write(tensor),
      is_plain(tensor.grad()) ? std::optional(host_.last_write(tensor.grad())) : std::nullopt,
      tensor.requires_grad(), static_cast<std::uint8_t>(tensor.itemsize())};
}

std::vector<at::Tensor> Parameters::alive() const {
  std::vector<at::Tensor> tensors;
  for (const auto& [handle, known] : known_) {
    if (at::Tensor tensor = lock(known.tensor); is_plain(tensor) && !is_dormant(known))
      tensors.push_back(std::move(tensor));
  }
  return tensors;
}

std::vector<Handle> Parameters::with_gradients_since(WriteId start) {
  erase_where(known_, [&](const Known& known) {
    if (known.is_for_now) return true;
    if (!known.tensor.expired()) return false;
    if (known.is_module_parameter.value_or(false)) dead_.push_back(known.tensor);
    return true;
  });
  std::vector<std::pair<std::int64_t, Handle>> found;
  for (auto& [handle, known] : known_) {
    const at::Tensor tensor = lock(known.tensor);
    if (!tensor.defined() || !is_plain(tensor.grad()) || host_.last_write(tensor.grad()) < start) continue;
    note_use(known);
    if (!known.is_module_parameter) known.is_module_parameter = host_.program.is_parameter(tensor);
    if (*known.is_module_parameter) found.emplace_back(known.order, handle);
  }
  std::ranges::sort(found);
  std::vector<Handle> handles;
  std::ranges::transform(found, std::back_inserter(handles), [](const auto& entry) { return entry.second; });
  return handles;
}

}  // namespace culprit::probes::adapter
