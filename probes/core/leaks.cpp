#include "probes/core/leaks.h"

#include <unordered_map>
#include <unordered_set>

namespace culprit::probes {

std::map<Handle, Pile> piles_of(std::span<const Allocation> allocations) {
  std::map<Handle, Pile> piles;
  for (const Allocation& each : allocations) {
    const Handle line = each.site.place();
    if (each.role != Allocation::Role::Other || line == nullptr) continue;
    Pile& pile = piles.try_emplace(line, Pile{each.site}).first->second;
    pile.tensors.push_back(&each);
    pile.bytes += each.bytes;
  }
  return piles;
}

GraphChain longest_chain(const History& history, WriteId since, Links links) {
  struct Way {
    std::int64_t links = 0;
    const Write *last_link = nullptr, *link_before = nullptr;
    bool is_older_than_history = false;
  };
  std::unordered_map<WriteId, Way> ways;
  GraphChain longest;
  history.first_since(since, [&](const Write& write) {
    if (!write.has_node() || write.change == Change::Viewed || write.change == Change::Read) return false;
    Way best;
    const std::vector<WriteId> sources = history.sources_of(write);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (!write.follows_graph_of(i) || write.reads_leaf(i)) continue;
      const Write* source = history.at(sources[i]);
      if (source != nullptr ? !source->has_node() : write.reads_parameter) continue;
      const auto known = ways.find(sources[i]);
      Way way = known != ways.end() ? known->second : Way{.is_older_than_history = source == nullptr};
      const bool repeats = links == Links::AlsoWithinSteps && source != nullptr &&
                           write.site.model == nullptr && source->site.line == write.site.line;
      if (source != nullptr && (source->site.tick < write.site.tick || repeats))
        way = {way.links + 1, &write, way.last_link, way.is_older_than_history};
      if (std::tie(way.links, way.is_older_than_history) > std::tie(best.links, best.is_older_than_history))
        best = way;
    }
    if (best.links > 0 || best.is_older_than_history) ways[write.id] = best;
    // The last link may be a mere look at the value, so the one before it tells where the chain is made.
    if (best.link_before == nullptr || best.links < longest.links) return false;
    if (best.links > longest.links)
      longest = {best.link_before->site, {}, best.links, best.is_older_than_history};
    longest.heads.push_back(write.id);
    return false;
  });
  return longest;
}

std::optional<std::string> holder_of(Host& host, const GraphChain& chain, std::span<const Allocation> live) {
  const Allocation* first = nullptr;
  for (const Allocation& each : live) {
    const bool is_head = std::ranges::binary_search(chain.heads, each.write);
    if (is_head && (first == nullptr || each.write < first->write)) first = &each;
  }
  if (first == nullptr) return std::nullopt;
  std::optional<Container> smallest;
  for (const Container& container : host.containers()) {
    if (std::ranges::count(container.storages, first->storage) == 0) continue;
    if (!smallest || container.storages.size() < smallest->storages.size()) smallest = container;
  }
  return smallest ? smallest->name : "";
}

std::optional<Keeper> keeper_of(Host& host, std::span<const Pile* const> piles) {
  std::optional<Keeper> best;
  for (const Container& container : host.containers()) {
    const std::unordered_set held(container.storages.begin(), container.storages.end());
    for (const Pile* pile : piles) {
      Keeper keeper{.pile = pile};
      std::size_t count = 0;
      for (const Allocation* tensor : pile->tensors) {
        if (!held.contains(tensor->storage)) continue;
        keeper.bytes += tensor->bytes;
        ++count;
      }
      if (count < std::min<std::size_t>(pile->tensors.size(), 2)) continue;
      // A host lists only so many of a long container's tensors.
      if (2 * count < std::min(pile->tensors.size(), held.size())) continue;
      if (best && std::tie(container.holds_graphs, keeper.bytes) <=
                      std::tie(best->container.holds_graphs, best->bytes))
        continue;
      keeper.container = container;
      best = std::move(keeper);
    }
  }
  return best;
}

std::string LeakEvidence::text(const std::string& unnamed) const {
  const std::string name = phrase("`{}`", holder);
  if (holds == Holding::GraphChain)
    return first_of({name, "a running value"}) +
           " is computed from its last value, and keeps every earlier graph";
  if (holds == Holding::Graphs) return first_of({name, unnamed}) + " keeps tensors with their graphs";
  return first_of({name, unnamed}) + " keeps ever more tensors";
}

void LeakEvidence::advise(Wording& wording) const {
  if (holds != Holding::GraphChain && holds != Holding::Graphs) {
    return wording.advise(
        "keep only what is needed later: a number, a running sum, or the latest few in a deque with a "
        "maxlen");
  }
  wording.advise(
      "if no gradient is to flow through what is kept, keep its detach(), or its item() for a number",
      {change::DetachKept{}});
}

}  // namespace culprit::probes
