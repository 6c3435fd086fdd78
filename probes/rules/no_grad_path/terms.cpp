// A loss is a sum, and one of its terms comes from the model and has no graph.
#include "probes/rules/no_grad_path/evidence.h"

namespace culprit::probes::no_grad_path {
namespace {

/// A term that runs only now and then, as a lazy regularizer does, has come by then.
constexpr std::int64_t kEarlyPasses = 64;
constexpr std::size_t kMostParts = 64;

/// Whether a constant that is added to its operands with a graph leaves their gradients as they are.
bool is_linear(const Write& write) {
  if (write.has(kAdds | kNegates | kSums | kCasts | kStacks) || write.op->domain == Domain::Mean) return true;
  return write.has(kMultiplies) ? std::has_single_bit(write.graph_sources)
                                : write.has(kDivides) && write.graph_sources == 1;
}

class Terms : public Detector {
 public:
  using Detector::Detector;

  void on(const ParametersAssigned& event) {
    if (begins_training(event)) passes_ = 0;
  }

  void on(const Backward& backward) {
    // A prime, so as to be out of step with any loop.
    if (++passes_ > kEarlyPasses && passes_ % 61 != 0) return;
    std::vector<WriteId> parts;
    for (const TensorInfo& root : backward.roots) {
      if (root.elements() == 1) parts.push_back(root.write());
    }
    for (std::size_t i = 0; i < std::min(parts.size(), kMostParts); ++i) {
      const Write* part = history.at(parts[i]);
      if (part == nullptr || part->op == nullptr || !part->has_node() || !is_linear(*part)) continue;
      const std::vector<WriteId> sources = history.sources_of(*part);
      for (std::size_t place = 0; place < sources.size(); ++place) {
        if (part->follows_graph_of(place)) {
          parts.push_back(sources[place]);
        } else if (part->has(kAdds | kStacks)) {
          look_at_tensor(*part, sources[place]);
        }
      }
      if (part->has(kAdds) && part->elements == 1 && std::isfinite(part->scalar)) look_at_number(*part);
    }
  }

 private:
  /// A number that a sum was given, and the total of those that were read from a graph just before.
  struct Numbers {
    double added, read;
  };

  void look_at_tensor(const Write& sum, WriteId term) {
    const Write* made = history.at(term);
    if (made == nullptr || made->change == Change::Found || made->site.tick != sum.site.tick ||
        !seen_.emplace(sum.site.place(), made->site.place()).second)
      return;
    const Write* cut = last_cut_behind(history, term);
    if (cut == nullptr || cut->site.tick != sum.site.tick) return;
    // A detach() or a no_grad says that a constant is meant. So does a mask that is added element by element,
    // as in a straight-through estimator or a piecewise loss.
    const Cut kind = kind_of_cut(history, *cut);
    const bool is_whole_term = made->elements == 1 && !sum.site.has(kDistribution);
    if (kind == Cut::Gradient || (kind == Cut::Op && is_whole_term)) blame(*cut, kind, sum);
  }

  /// A Python number has no history. It comes from what was read if the two change in proportion.
  void look_at_number(const Write& sum) {
    const Write* last = nullptr;
    Numbers now{sum.scalar, 0};
    history.last_before(sum.id, [&](const Write& write) {
      if (write.site.tick != sum.site.tick) return true;
      if (write.change != Change::Read || !write.cuts_graph) return false;
      if (last == nullptr) last = &write;
      if (write.site.place() == last->site.place()) now.read += write.scalar;
      return false;
    });
    // `loss - loss.item()` is meant to keep the gradient and drop the value.
    if (last == nullptr || (sum.has(kSubtracts) && history.source_of(sum) == history.at(last->previous)))
      return;
    const Numbers first = numbers_.try_emplace(sum.site.place(), now).first->second;
    const auto change = [](double from, double to) { return to / from - 1; };
    const double expected = change(first.read, now.read);
    if (std::abs(expected) > 1e-5 && std::abs(change(first.added, now.added) / expected - 1) < 1e-3)
      blame(*last, Cut::Op, sum);
  }

  void blame(const Write& cut, Cut kind, const Write& sum) {
    const Path path{site_of_cut(history, cut), sum.site};
    if (first_time(path.cause)) report(path, Evidence{kind, /*term=*/true});
  }

  std::int64_t passes_ = 0;
  std::set<std::pair<Handle, Handle>> seen_;  ///< The lines of a sum and of a term.
  std::map<Handle, Numbers> numbers_;         ///< The first, by the line of the sum.
};

}  // namespace

constinit const DetectorType kTerms = kDetector<Terms>;

}  // namespace culprit::probes::no_grad_path
