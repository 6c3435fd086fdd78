// What keeps tensors alive for longer than their step.
#pragma once

#include "probes/core/evidence.h"
#include "probes/core/host.h"
#include "probes/core/wording.h"

namespace culprit::probes {

/// The live tensors that one place in the code made.
struct Pile {
  CallSite site;
  std::vector<const Allocation*> tensors;
  std::int64_t bytes = 0;
};

/// By line. Weights, gradients and what no op was seen to make are left out.
std::map<Handle, Pile> piles_of(std::span<const Allocation> allocations);

/// A value that is computed from its own last value over and over, and so holds the graphs of them all.
struct GraphChain {
  CallSite site;               ///< The op that takes the last value up,
  std::vector<WriteId> heads;  ///< and the results since it last did.
  std::int64_t links = 0;
  bool is_older_than_history = false;
};

enum class Links : std::uint8_t { BetweenSteps, AlsoWithinSteps };

/// The longest among the writes since then.
GraphChain longest_chain(const History& history, WriteId since, Links links);

/// The variable that has its latest value, which may have no name. Unset if that value is gone.
std::optional<std::string> holder_of(Host& host, const GraphChain& chain, std::span<const Allocation> live);

/// A container with tensors of some piles.
struct Keeper {
  Container container;
  const Pile* pile = nullptr;  ///< The one that it has most bytes of.
  std::int64_t bytes = 0;
};

/// Of several, one that holds graphs, since those keep the other piles alive. It searches the program.
std::optional<Keeper> keeper_of(Host& host, std::span<const Pile* const> piles);

enum class Holding : std::uint8_t { GraphChain, Graphs, Tensors };
constexpr Names names_of(Holding /*holding*/) { return {"graph-chain", "graphs", "tensors"}; }

struct LeakEvidence {
  std::optional<Holding> holds;
  std::string holder;

  void fields(auto&& field) {
    field("holds", holds,
          "What is kept: a running value with the graph of each earlier one, tensors with their graphs, or "
          "plain tensors");
    field("holder", holder, "The variable that keeps it");
  }

  /// "`losses` keeps tensors with their graphs". `unnamed` stands for a holder that has no name.
  std::string text(const std::string& unnamed) const;
  void advise(Wording& wording) const;
};

}  // namespace culprit::probes
