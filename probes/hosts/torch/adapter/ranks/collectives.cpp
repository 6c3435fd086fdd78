#include "collectives.h"

#include "torch_host.h"

namespace torch::jit {
// Its header, torch/csrc/jit/python/pybind_utils.h, takes seconds to compile.
__attribute__((visibility("default"))) pybind11::object toPyObject(c10::IValue ivalue);
}  // namespace torch::jit

namespace culprit::probes::adapter {
namespace {

struct Form {
  std::string_view part_of_name, op;
  int own, agreed;  ///< The argument that is this rank's tensor, and the one whose size is the same on all.
};

/// The first that fits counts.
constexpr Form kForms[] = {
    {"allreduce", "all_reduce", 0, 0},
    {"allgather", "all_gather", 1, 0},
    {"reduce_scatter", "reduce_scatter", 1, 1},
    {"broadcast", "broadcast", 0, 0},
    {"barrier", "barrier", -1, -1},
    {"alltoall", "all_to_all", 1, -1},
    {"reduce", "reduce", 0, 0},
    {"gather", "gather", 1, 1},
    {"scatter", "scatter", 0, 0},
    {"send", "send", 0, -1},
    {"recv", "recv", 0, -1},
};

void copy_name(std::string_view name, std::array<char, 16>& to) { name.copy(to.data(), to.size() - 1); }

Journal::Collective entry_for(const Form& form, Arguments arguments) {
  Journal::Collective entry{.elements = form.agreed < 0 ? -1 : 0, .root = -1};
  copy_name(form.op, entry.op);
  if (form.agreed >= 0)
    for_each_tensor(arguments[form.agreed],
                    [&](const at::Tensor& tensor) { entry.elements += tensor.numel(); });
  if (form.own < 0) return entry;
  for_each_tensor(arguments[form.own], [&](const at::Tensor& tensor) {
    if (entry.dtype[0] != '\0') return;
    copy_name(dtype_name(tensor.scalar_type()), entry.dtype);
    entry.axes = static_cast<std::int32_t>(std::min(tensor.sizes().size(), entry.shape.size()));
    std::copy_n(tensor.sizes().begin(), entry.axes, entry.shape.begin());
  });
  return entry;
}

}  // namespace

bool Collectives::note(const Schema& schema, Arguments arguments) {
  const std::string& name = schema.full_name;
  const auto* form = std::ranges::find_if(
      kForms, [&](const Form& each) { return name.find(each.part_of_name) != name.npos; });
  const c10::IValue* process_group = schema.argument_named("process_group", arguments);
  if (!name.starts_with("c10d::") || form == std::end(kForms) || process_group == nullptr) return false;

  Journal::Collective entry = entry_for(*form, arguments);
  entry.group = group_in(*process_group);
  entry.waypoint = TorchHost::in_backward() ? backward_ : host_.waypoints.visit();
  entry.step = host_.steps.now().step;
  if (const c10::IValue* root = schema.argument_named("root_rank", arguments))
    entry.root = static_cast<std::int32_t>(root->toInt());
  if (form->op == "send" || form->op == "recv") {
    const c10::IValue* peer = schema.argument_named(form->op == "send" ? "dst" : "src", arguments);
    if (peer == nullptr) host_.journal.change([](Journal::Exchanges& all) { all.receives_from_any = true; });
    entry.group = peer != nullptr ? pair_in(entry.group, peer->toInt(), form->op == "send") : kNoGroup;
  }
  if (entry.group == kNoGroup) return true;
  host_.waypoints.visits(entry.waypoint).group = entry.group + 1;
  host_.journal.change([&](Journal::Exchanges& all) {
    all.ring[all.count++ % Journal::kCollectives] = entry;
    ++all.groups[entry.group].collectives;
  });
  if (form->own >= 0) host_.replicas.note_collective(entry.group, form->op, arguments[form->own]);
  return true;
}

GroupId Collectives::group_in(const c10::IValue& process_group) {
  const auto holder = process_group.toObjectRef().getSlot(0).toCapsule();
  if (const auto known = by_address_.find(holder.get()); known != by_address_.end())
    return known->second.second;
  define_all_groups();
  const py::gil_scoped_acquire gil;
  const auto facts =
      host_.program.ask<std::optional<GroupTuple>>("ranks.facts_of", torch::jit::toPyObject(process_group));
  const GroupId group = facts ? number_of(*facts) : kNoGroup;
  by_address_.emplace(holder.get(), std::pair(c10::weak_intrusive_ptr(holder), group));
  return group;
}

GroupId Collectives::pair_in(GroupId group, std::int64_t peer, bool sends) {
  if (group == kNoGroup || peer < 0 || peer >= std::ssize(groups_[group].ranks)) return kNoGroup;
  const std::int64_t own = groups_[group].own_rank, other = groups_[group].ranks[peer];
  const auto pair = [&](std::int64_t from, std::int64_t to) {
    const std::string key = groups_[group].key + ':' + std::to_string(from) + '>' + std::to_string(to);
    return number_of({key, {from, to}, own}, /*is_pair=*/true);
  };
  const GroupId out = pair(own, other), in = pair(other, own);
  return sends ? out : in;
}

GroupId Collectives::number_of(const GroupTuple& group, bool is_pair) {
  const auto& [key, ranks, own_rank] = group;
  if (const auto known = by_key_.find(key); known != by_key_.end()) return known->second;
  const GroupFacts facts{key, ranks, own_rank, is_pair};
  if (groups_.size() == Journal::kGroups || !host_.journal.define(std::ssize(groups_), facts))
    return kNoGroup;
  groups_.push_back(facts);
  return by_key_[key] = static_cast<GroupId>(groups_.size() - 1);
}

void Collectives::define_all_groups() {
  for (const GroupTuple& group : host_.program.ask<std::vector<GroupTuple>>("ranks.all_groups"))
    number_of(group);
}

std::int64_t Collectives::count_in(GroupId group) const {
  return host_.journal.exchanges().groups[group].collectives;
}

bool Collectives::uses_one_group() const {
  const auto is_used = [](const Journal::Group& group) { return group.collectives > 0; };
  return std::ranges::count_if(std::span(host_.journal.exchanges().groups).first(groups_.size()), is_used) ==
         1;
}

}  // namespace culprit::probes::adapter
