#include "probes/rules/device_assert/evidence.h"

namespace culprit::probes::device_assert {
namespace {

/// A table with fewer rows holds kinds of segment, say.
constexpr std::int64_t kSmallestVocabulary = 16;

bool is_made_by(const OutOfBounds& event, Traits traits) {
  return event.maker && event.maker->op != nullptr && event.maker->op->has(traits);
}

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const OutOfBounds& event) {
    Path path{event.maker.value_or(event.source.value_or(event.site)), event.site, event.path, event.kernel};
    if (!first_time(path.cause)) return;
    Evidence evidence = describe_bounds(event);
    if (event.maker || event.source) evidence.origin = event.maker ? Origin::Op : Origin::Data;
    if (evidence.checks == Checks::Probability && holds_probabilities(event.first_operand))
      evidence.is_target = true;
    add_making(event, evidence);
    add_sample(event, evidence);
    // The data's range tells nothing of an op that shrinks values, as a division does.
    const bool is_shrunk = evidence.in_data > event.value && !is_made_by(event, kAdds);
    const double in_data =
        !is_shrunk && evidence.largest != event.bounds.ignored ? evidence.largest.value_or(0) : 0;
    evidence.layer = find_layer(event, std::max({event.value, event.largest.value_or(0), in_data}));
    path.topic = topic_of(event, evidence);
    report(path, evidence);
  }

  /// Only the launch probe can tell whether the kernel was one of that region's.
  void on(const CompiledRunFailed& event) {
    if (has_found_error()) return;
    host.take({Verdict::Standing::RemoteOrigin, "compiled", [&] {
                 return incident({event.site, event.site}, write_evidence(Evidence{.checks = Checks::Trap}));
               }});
  }

 private:
  static Evidence describe_bounds(const OutOfBounds& event) {
    Evidence evidence{.checks = static_cast<Checks>(event.bounds.kind), .value = event.value};
    if (evidence.checks == Checks::Probability) {
      evidence.low = event.bounds.low;
      evidence.high = event.bounds.high;
    } else {
      evidence.size = event.bounds.high + 1;
    }
    evidence.ignore_index = event.bounds.ignored;
    evidence.offenders_in_batch = event.in_batch;
    if (!event.gradients_enabled) evidence.in_evaluation = true;
    if (!event.reproduced) evidence.reproduced = false;
    if (event.block) evidence.block = *event.block;
    if (event.thread) evidence.thread = *event.thread;
    return evidence;
  }

  bool holds_probabilities(WriteId values) const {
    const std::vector<const Write*> lineage = history.lineage(values);
    const auto maker = std::ranges::find_if(lineage, [](const Write* write) { return !write->has(kCopies); });
    return maker != lineage.end() && (*maker)->has(kSigmoid | kSoftmax);
  }

  void add_making(const OutOfBounds& event, Evidence& evidence) const {
    if (event.by_collator) evidence.by_collator = true;
    const Write* made = history.at(event.made);
    const bool is_count = made != nullptr ? counts_places(*made, event) : is_made_by(event, kCounts);
    // Outside a table, a count may as well run over the batch.
    if (is_count && event.value > 0 && event.site.op != nullptr &&
        (event.site.op->has(kLooksUp) ||
         (event.site.module != nullptr && event.longest_sample && event.longest_sample()))) {
      evidence.counts_places = true;
    }
    if (made == nullptr) return;
    if (made->has(kCopies | kSelects) && made->site.model != nullptr && made->site.step < event.site.step)
      evidence.kept = true;
    if (made->has(kAdds | kMultiplies) && !std::isnan(made->scalar)) evidence.scalar = made->scalar;
    for (const WriteId id : history.sources_of(*made)) {
      const Write* source = history.at(id);
      if (source != nullptr && !source->is_floating && std::isfinite(source->high))
        evidence.made_from.push_back({source->low, source->high});
    }
  }

  /// A count along a sequence may be shifted past a cache or past the padding's own row, and masked.
  bool counts_places(const Write& made, const OutOfBounds& event) const {
    const Write* write = &made;
    while (write != nullptr && write->has(kAdds | kMultiplies | kCopies)) {
      const bool is_scaled = write->has(kMultiplies) && !std::isnan(write->scalar);
      write = is_scaled ? nullptr : history.source_of(*write);
    }
    // A running sum that stays small, and far behind its place, counts separators.
    const bool is_sparse = event.value < kSmallestVocabulary && !event.place.empty() &&
                           2 * event.value < static_cast<double>(event.place.back());
    return write != nullptr && (write->has(kCounts) || (write->has(kAccumulates) && !is_sparse));
  }

  std::optional<Topic> topic_of(const OutOfBounds& event, const Evidence& evidence) {
    if (event.maker && event.maker->library == nullptr) return std::nullopt;
    if (evidence.counts_places) return Topic::Positions;
    if (!evidence.layer) return std::nullopt;
    if (host.set_up(SetUp::Tokens, nullptr, event.value)) return Topic::Tokens;
    // Where the data cannot be looked through, a slip would hardly come twice in a batch, or in the first.
    const bool is_common = event.in_batch > 1 || event.site.step == 0;
    if ((event.maker && !event.by_collator) || !is_layer_at_fault(evidence, is_common)) return std::nullopt;
    const auto is_vocabulary = [&](Handle module) {
      const std::optional<std::int64_t> rows = host.module_size(module, "num_embeddings");
      return rows == evidence.layer->size && rows >= kSmallestVocabulary;
    };
    if (event.bounds.kind != Bounds::Kind::Class)
      return is_vocabulary(event.site.module) ? Topic::Tokens : Topic::LayerSize;
    const Write* table = history.find_ancestor(event.first_operand, [&](const Write& write) {
      return write.has(kLooksUp) && is_vocabulary(write.site.module);
    });
    return table != nullptr ? Topic::Tokens : Topic::Classes;
  }

  static void add_sample(const OutOfBounds& event, Evidence& evidence) {
    const std::optional<Datum> datum =
        evidence.counts_places && event.longest_sample ? event.longest_sample() : event.datum;
    if (!datum) {
      if (event.place.empty()) return;
      evidence.batch_row = event.place[0];
      evidence.position = Shape(event.place.begin() + 1, event.place.end());
    } else if (!datum->value || is_made_by(event, kAccumulates)) {
      // A running sum depends on more than the one value.
      evidence.describe(*datum);
    } else if (datum->value == event.value) {
      evidence.describe(*datum, [&](double value) { return !event.bounds.allows(value); });
    } else {
      // Where the value was changed on its way, only the same value is known to end up out of range too.
      evidence.describe(*datum, [&](double value) { return value == datum->value; });
      evidence.in_data = datum->value;
    }
  }

  /// The table that is indexed, or the last layer behind the scores to give that many classes.
  std::optional<LayerEvidence> find_layer(const OutOfBounds& event, double largest) {
    if (event.bounds.kind == Bounds::Kind::Probability || event.value < 0) return std::nullopt;
    const auto needed = static_cast<std::int64_t>(std::min(largest, 0x1p53)) + 1;
    std::optional<LayerEvidence> layer = describe_layer(host, event.site.module, "num_embeddings", needed);
    if (layer || event.bounds.kind != Bounds::Kind::Class) return layer;
    history.find_ancestor(event.first_operand, [&](const Write& write) {
      for (const char* argument : {"out_features", "out_channels"}) {
        if (write.has(kLayer) && host.module_size(write.site.module, argument) == event.bounds.high + 1) {
          layer = describe_layer(host, write.site.module, argument, needed);
        }
      }
      return layer.has_value();
    });
    return layer;
  }
};

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("device-assert");

}  // namespace culprit::probes::device_assert
