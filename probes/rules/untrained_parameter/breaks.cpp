#include "probes/rules/untrained_parameter/breaks.h"

namespace culprit::probes::untrained_parameter {
namespace {

bool is_export(const Write& write) {
  return write.cuts_graph && (write.change == Change::Viewed || write.change == Change::Read);
}

/// Values that leave for NumPy or Python carry no history, so an import is taken to come from the exports
/// just before it. They must fit together, unless nothing else explains the loss.
std::vector<const Write*> exports_before(const History& history, const Write& import, const Losses& losses) {
  const auto is_step_back = [](const Write& each) { return each.has(kLayer) || is_export(each); };
  std::vector<const Write*> exports;
  std::int64_t elements = 0;
  for (const Write* last = &import; elements < import.elements; elements += last->elements) {
    last = history.last_before(last->id, is_step_back);
    if (last == nullptr || !is_export(*last) || last->id < losses.since) break;
    exports.push_back(last);
  }
  if (exports.empty() || elements == import.elements) return exports;
  const bool fits = exports[0]->site.line == import.site.line || losses.reach_no_parameter;
  exports.resize(fits ? 1 : 0);
  return exports;
}

/// As in `loss + other.item()`, or in a model's `x * self.scale.item()` after any arithmetic of Python's.
const Write* export_of_scalar(const History& history, const Write& write, const Losses& losses) {
  const auto is_number = [](const Write& each) { return each.change == Change::Read && is_export(each); };
  const Write* last = write.site.model != nullptr ? history.at(write.call - 1) : nullptr;
  if (last != nullptr && is_number(*last)) return last;
  // A round number may have been written down as well.
  if (write.scalar == std::round(write.scalar)) return nullptr;
  last = history.first_since(losses.since, [&](const Write& each) {
    return each.id >= write.id || (is_number(each) && each.scalar == write.scalar);
  });
  return last != nullptr && last->id < write.id ? last : nullptr;
}

/// Adds what lies behind the exports that came back among `ancestors`, and gives those exports.
std::set<WriteId> bridge_exports(const History& history, std::set<WriteId>& ancestors, const Losses& losses) {
  std::set<WriteId> exports;
  for (const WriteId id : std::vector(ancestors.begin(), ancestors.end())) {
    const Write& write = *history.at(id);
    std::vector<const Write*> sources;
    if (write.has(kImports) && write.change == Change::Made) {
      sources = exports_before(history, write, losses);
    } else if (!std::isnan(write.scalar)) {
      sources = {export_of_scalar(history, write, losses)};
    }
    for (const Write* source : sources) {
      if (source == nullptr || source->id < losses.since || source->site.model != write.site.model) continue;
      exports.insert(source->id);
      ancestors.merge(ancestors_of(history, {&source->previous, 1}, losses.since));
    }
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

/// A detach that is no op, as `.data` may be, is at the first reader. But a layer only finds its weight that
/// way, after `layer.weight.data = ...` where the values were made.
CallSite place_of_unseen_cut(const History& history, const Write& reader, std::size_t place) {
  const Write* source = history.source_of(reader, place);
  const bool is_weight = place > 0 && reader.has(kLayer) && source != nullptr && source->has_node() &&
                         reader.site.module != nullptr && source->site.module != reader.site.module;
  CallSite site = is_weight ? source->site : reader.site;
  site.op = nullptr;
  return site;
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
        found = {site_of_cut(history, cut), cut.cuts_graph ? kind_of_cut(history, cut) : Cut::Detach,
                 sources[i], write.is_floating};
        if (!cut.cuts_graph) found->site = place_of_unseen_cut(history, write, i);
      }
    }
  }
  for (const WriteId id : exports) {
    const Write& exported = *history.at(id);
    if ((!found || !found->is_floating) && with_graph.contains(exported.previous))
      found = {exported.site, Cut::Op, exported.previous};
  }
  return found ? found : find_new_leaf(history, values, with_graph, losses);
}

}  // namespace culprit::probes::untrained_parameter
