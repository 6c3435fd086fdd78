#include "probes/rules/device_assert/evidence.h"

namespace culprit::probes::device_assert {
namespace {

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const OutOfBounds& event) {
    const Path path{event.maker.value_or(event.source.value_or(event.site)), event.site, event.path,
                    event.kernel};
    if (!first_time(path.cause)) return;
    Evidence evidence = describe_bounds(event);
    if (event.maker || event.source) evidence.origin = event.maker ? Origin::Op : Origin::Data;
    add_sample(event, evidence);
    evidence.layer =
        find_layer(event, std::max({event.value, event.largest.value_or(0), evidence.largest.value_or(0)}));
    report(path, evidence);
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

  static void add_sample(const OutOfBounds& event, Evidence& evidence) {
    const std::optional<Datum>& datum = event.datum;
    if (!datum) {
      if (event.place.empty()) return;
      evidence.batch_row = event.place[0];
      evidence.position = Shape(event.place.begin() + 1, event.place.end());
    } else if (!datum->value) {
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
