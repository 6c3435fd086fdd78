#include "probes/rules/untrained_parameter/breaks.h"

namespace culprit::probes::untrained_parameter {
namespace {

bool is_export(const Write& write) {
  return write.cuts_graph && (write.change == Change::Viewed || write.change == Change::Read);
}

/// Values that leave for NumPy or Python carry no history, so an import is taken to come from the export just
/// before it. They must fit together, unless nothing else explains the loss.
const Write* export_before(const History& history, const Write& write, const Losses& losses) {
  if (write.has(kImports) && write.change == Change::Made) {
    const Write* last =
        history.last_before(write.id, [&](const Write& each) { return each.has(kLayer) || is_export(each); });
    if (last == nullptr || !is_export(*last)) return nullptr;
    const bool fits = last->elements == write.elements || last->site.line == write.site.line;
    return fits || losses.reach_no_parameter ? last : nullptr;
  }
  // As in `x * self.scale.item()`.
  const Write* last =
      write.site.model != nullptr && !std::isnan(write.scalar) ? history.at(write.call - 1) : nullptr;
  return last != nullptr && last->change == Change::Read && is_export(*last) ? last : nullptr;
}

/// Adds what lies behind the exports that came back among `ancestors`, and gives those exports.
std::set<WriteId> bridge_exports(const History& history, std::set<WriteId>& ancestors, const Losses& losses) {
  std::set<WriteId> exports;
  for (const WriteId id : std::vector(ancestors.begin(), ancestors.end())) {
    const Write& import = *history.at(id);
    const Write* last = export_before(history, import, losses);
    if (last == nullptr || last->id < losses.since || last->site.model != import.site.model) continue;
    exports.insert(last->id);
    ancestors.merge(ancestors_of(history, {&last->previous, 1}, losses.since));
  }
  return exports;
}

/// After `loss.detach().requires_grad_()`, the ops that follow have a graph again, and share the old one's
/// storage. So it is the last detach on the way, before any op that applies other leaves.
std::optional<Break> find_new_leaf(const History& history, const std::set<WriteId>& values,
                                   const std::set<WriteId>& with_graph, const Losses& losses) {
  std::map<WriteId, const Write*> detaches;
  history.first_since(losses.since, [&](const Write& write) {
    if (write.change == Change::Viewed && write.has(kDetaches)) detaches[write.previous] = &write;
    return write.id + 1 >= losses.until;
  });
  std::optional<Break> found;
  for (const WriteId id : with_graph) {
    if (values.contains(id)) continue;
    const Write& write = *history.at(id);
    const auto is_value = [&](WriteId source) { return values.contains(source); };
    if (found && write.reads_parameter && std::ranges::none_of(history.sources_of(write), is_value)) break;
    if (const auto detach = detaches.find(id); detach != detaches.end())
      found = {detach->second->site, Cut::Detach, id};
  }
  return found;
}

}  // namespace

std::set<WriteId> ancestors_of(const History& history, std::span<const WriteId> roots, WriteId since) {
  std::set<WriteId> ancestors;
  const auto note = [&](const Write& write) {
    ancestors.insert(write.id);
    return false;
  };
  for (const WriteId root : roots) history.find_ancestor(root, note, since);
  return ancestors;
}

std::optional<Break> find_break(const History& history, const std::set<WriteId>& values,
                                const Losses& losses) {
  std::set<WriteId> ancestors = ancestors_of(history, losses.roots, losses.since), with_graph = values;
  const std::set<WriteId> exports = bridge_exports(history, ancestors, losses);
  const std::map<WriteId, const Write*> detaches = detaches_since(history, losses.since);
  std::optional<Break> found;
  for (const WriteId id : ancestors) {
    const Write& write = *history.at(id);
    const std::vector<WriteId> sources = history.sources_of(write);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (!with_graph.contains(sources[i])) continue;
      if (write.follows_graph_of(i) && !write.cuts_graph) {
        with_graph.insert(id);
      } else if (!found || (!found->is_floating && write.is_floating)) {
        const auto detach = detaches.find(sources[i]);
        const Write& cut = write.follows_graph_of(i) || detach == detaches.end() ? write : *detach->second;
        found = {cut.site, cut.cuts_graph ? kind_of_cut(history, cut) : Cut::Detach, sources[i],
                 write.is_floating};
        if (!cut.cuts_graph) found->site.op = nullptr;  // A detach that is no op, as `.data` may be.
      }
    }
  }
  for (const WriteId id : exports) {
    const Write& exported = *history.at(id);
    if (!found && with_graph.contains(exported.previous)) found = {exported.site, Cut::Op, exported.previous};
  }
  return found ? found : find_new_leaf(history, values, with_graph, losses);
}

}  // namespace culprit::probes::untrained_parameter
