// The host's answers on what the program keeps alive.
#include "torch_host.h"

namespace culprit::probes::adapter {
namespace {

/// From "you tried to allocate 4194304 bytes", "Tried to allocate 20.00 MiB" and NumPy's like.
std::optional<std::int64_t> requested_in(const std::string& message) {
  constexpr std::string_view kWords = "to allocate ", kPrefixes = "bKMGTPE";
  double amount = 0;
  char unit = 0;
  const std::size_t place = message.find(kWords);
  if (place == message.npos || std::sscanf(&message[place + kWords.size()], "%lf %c", &amount, &unit) != 2 ||
      kPrefixes.find(unit) == kPrefixes.npos) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(
      std::min(std::ldexp(amount, 10 * static_cast<int>(kPrefixes.find(unit))), 0x1p62));
}

}  // namespace

std::vector<Allocation> TorchHost::allocations() {
  std::vector<Allocation> live;
  for (const auto& [storage, entry] : storages.entries()) {
    if (entry->pin.expired()) continue;
    const auto& [line, library, op, marks, had_graph] = entry->maker;
    const Allocation::Role role = entry->is_parameter            ? Allocation::Role::Parameter
                                  : entry->is_gradient_of_weight ? Allocation::Role::Gradient
                                                                 : Allocation::Role::Other;
    const c10::StorageImpl& memory = *entry->pin._unsafe_get_target();
    live.push_back({storage,
                    static_cast<std::int64_t>(memory.nbytes()),
                    {.line = line, .library = library, .op = op, .marks = marks},
                    entry->last_write,
                    role,
                    had_graph,
                    memory.device_type() != c10::kCPU});
  }
  return live;
}

std::vector<Container> TorchHost::containers() {
  std::vector<Container> found;
  using Listed = std::tuple<std::string, std::vector<at::Tensor>, bool>;
  for (const auto& [name, tensors, is_bounded] :
       program.ask<std::vector<Listed>>("containers.all_containers")) {
    Container& container = found.emplace_back(Container{.name = name, .is_bounded = is_bounded});
    for (const at::Tensor& tensor : tensors) {
      if (!is_plain(tensor)) continue;
      container.storages.push_back(storage_of(tensor));
      container.bytes += tensor.numel() * tensor.element_size();
      container.holds_graphs |= tensor.requires_grad() && !is_parameter(tensor);
    }
  }
  return found;
}

std::optional<CallSite> TorchHost::filled_at(const std::string& container, const CallSite& made_at) {
  return ask_site("statements.filled_at", container, place_of(made_at.line));
}

bool TorchHost::explain_out_of_memory(const std::string& message, const CallSite& site) {
  const bool is_on_host =
      says(message, "DefaultCPUAllocator", "std::bad_alloc") || message.starts_with("MemoryError");
  if (!is_on_host && !says(message, " out of memory")) return false;

  // No op shows a frozen parameter for what it is, and an optimizer's own ops go unseen.
  using Role = Allocation::Role;
  std::map<Handle, Role> roles;
  for (const auto& [listing, role] : {std::pair("state", Role::Parameter),
                                      {"gradients", Role::Gradient},
                                      {"optimizer_state", Role::OptimizerState}}) {
    for (const NamedTensor& named : program.named_tensors(listing)) {
      storages.of(named.tensor);
      if (role != Role::Parameter || named.tensor.is_leaf()) roles.emplace(storage_of(named.tensor), role);
    }
  }
  std::vector<Allocation> live = allocations();
  for (Allocation each : refusals.live_at_failure()) {
    const Storages::Entry* entry = storages.find(each.storage);
    each.is_unwound = entry == nullptr || entry->pin.expired();
    if (each.is_unwound) live.push_back(each);
  }
  std::erase_if(live, [&](const Allocation& each) { return each.on_device == is_on_host; });
  for (Allocation& each : live) {
    if (const auto known = roles.find(each.storage); known != roles.end()) each.role = known->second;
  }
  AllocationFailed event{site, requested_in(message), !is_on_host, live};
  event.collecting_at = ask_site("statements.collecting_at");
  return debugger.emit(event);
}

}  // namespace culprit::probes::adapter
