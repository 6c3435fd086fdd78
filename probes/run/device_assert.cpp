#include <algorithm>

#include "probes/run/faults.h"
#include "probes/run/range_trail.h"
#include "probes/run/samples.h"

namespace culprit::probes {
namespace {

using namespace engine;

/// Finds the layer whose size sets the range: the table that is indexed, or the last to give that many
/// classes.
class SizeWatcher : public Probe {
 public:
  explicit SizeWatcher(std::int64_t size) : size_(size) {}

  void on_module(Module& module, const Value& /*output*/) override {
    for (const Symbol name : {"out_features", "out_channels"}) {
      const Value* value = module.find(name);
      if (value == nullptr || !value->is_integer() || value->integer() != size_) continue;
      layer = std::static_pointer_cast<Module>(module.shared_from_this());
      argument = name;
    }
  }

  std::shared_ptr<Module> layer;
  Symbol argument;

 private:
  std::int64_t size_;
};

Json describe_range(const RangeError& error) {
  constexpr const char* kKinds[] = {"class", "index", "probability"};
  const Range& range = error.range;
  Json evidence = {{"checks", kKinds[static_cast<int>(range.kind)]},
                   {"value", json_value(error.violation.value)}};
  if (range.kind == Range::Kind::Probability) {
    evidence["low"] = json_value(range.low);
    evidence["high"] = json_value(range.high);
  } else {
    evidence["size"] = json_value(range.high + 1);
  }
  if (range.ignored) evidence["ignore_index"] = json_value(*range.ignored);
  if (error.violation.block) evidence["block"] = *error.violation.block;
  if (error.violation.thread) evidence["thread"] = *error.violation.thread;
  return evidence;
}

/// For a value that cannot be followed to the data: its row, if only the first axis can be the batch's.
void guess_sample(Run& run, const RangeError& error, Json& evidence) {
  const Dims& shape = error.values.shape();
  const Rows rows = run.rows_at(error.site.when);
  if (shape.empty() || shape[0] != std::ssize(rows) || std::ranges::count(shape, shape[0]) > 1) return;
  Dims position = unravel(error.violation.index, shape);
  evidence["sample"] = rows[position[0]];
  evidence["split"] = run.split_of(error.site.when.phase).config().name;
  position.erase(0);
  evidence["position"] = json_dims(position);
}

void add_layer(const Ledger& ledger, const RangeError& error, const SizeWatcher& head, Json& evidence) {
  if (error.range.kind == Range::Kind::Probability || error.violation.value < 0) return;
  double largest = std::ranges::max(error.values.values());
  if (evidence.contains("largest") && evidence["largest"].is_number())
    largest = std::max<double>(largest, evidence["largest"]);
  const auto needed = static_cast<std::int64_t>(std::min(largest, 0x1p53)) + 1;
  if (error.layer && error.layer->find("num_embeddings") != nullptr) {
    evidence["layer"] = describe_layer(ledger, *error.layer, "num_embeddings", needed);
  } else if (error.range.kind == Range::Kind::Class && head.layer) {
    evidence["layer"] = describe_layer(ledger, *head.layer, head.argument, needed);
  }
}

void add_origin(const Ledger& ledger, Trace& trace, const RangeError& error, const RangeTrail& trail,
                Incident& incident) {
  Json& evidence = incident.evidence;
  evidence["origin"] = trail.maker ? "op" : "data";
  if (trail.maker) incident.cause = ledger.site(*trail.maker);
  if (trail.datum) {
    const Datum datum = datum_at(ledger.run, *trail.datum);
    // Where the value was changed on its way, only the same value is known to end up out of range too.
    const bool unchanged = datum.value == error.violation.value;
    const IsBad is_bad = [&](double value) {
      return unchanged ? !error.range.allows(value) : value == datum.value;
    };
    describe_datum(ledger.run, datum, is_bad, evidence);
    count_offenders(ledger.run, datum, is_bad, evidence);
    if (!unchanged) evidence["in_data"] = json_value(datum.value);
    if (!trail.maker) incident.cause = site_of(ledger, datum);
  } else if (trace.operand_of(error.values).before->from_batch) {
    guess_sample(ledger.run, error, evidence);
  }
  std::vector<Site> path;
  for (auto site = trail.carriers.rbegin(); site != trail.carriers.rend(); ++site)
    path.push_back(ledger.site(*site));
  incident.chain = chain_between(incident.cause, std::move(path), incident.symptom);
}

}  // namespace

Incident explain_assert(Ledger& ledger, Replayer& replayer, const Masks& masks, const RangeError& error) {
  Incident incident{
      "device-assert", ledger.site(error.site), ledger.site(error.site), {}, describe_range(error)};
  incident.symptom.kernel = error.violation.kernel;
  do {
    Trace trace;
    SizeWatcher head(static_cast<std::int64_t>(std::min(error.range.high, 0x1p53)) + 1);
    const std::optional<RangeError> again = replayer.trace({error.site.when.tick}, trace, &head);
    if (!again || again->site.where != error.site.where) continue;
    const RangeTrail trail = follow_range_error(trace, *again);
    if (trail.non_finite && ledger.wants("non-finite"))
      return explain_non_finite(ledger, replayer, masks, error.site.when);
    if (!trail.non_finite) add_origin(ledger, trace, *again, trail, incident);
    add_layer(ledger, *again, head, incident.evidence);
    return incident;
  } while (replayer.forget_checkpoints());
  incident.evidence["reproduced"] = false;
  return incident;
}

}  // namespace culprit::probes
