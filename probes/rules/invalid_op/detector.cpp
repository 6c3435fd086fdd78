#include "probes/rules/invalid_op/evidence.h"

namespace culprit::probes::invalid_op {
namespace {

bool is_batch(const Write& write) { return write.change == Change::Loaded; }

bool is_made_at(const Write& write, const CallSite& site) {
  return write.site.line == site.line && write.site.op == site.op && write.site.module == site.module &&
         write.site.pass == Pass::Forward;
}

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const OpRefused& event) {
    if (!first_time(event.site)) return;
    Path path{event.site, event.site};
    Evidence evidence{event.reason, event.hint};
    if (event.backward) path.chain.push_back({*event.backward, "PyTorch raises only here"});
    if (says_no_derivative(event.reason) || says_wrong_gradients(event.reason)) return report(path, evidence);
    for (const OpRefused::Operand& operand : event.operands) {
      evidence.shapes.push_back(operand.shape);
      evidence.dtypes.push_back(operand.dtype);
    }
    if (event.objection) return report_objection(event, evidence);
    if (event.too_long) {
      const auto& [table, length, sample] = *event.too_long;
      evidence.layer = describe_layer(host, table, "num_embeddings", length);
      std::tie(evidence.length, evidence.sample) = std::pair(length, sample);
      path.topic = Topic::Positions;
      return report(path, evidence);
    }
    add_makers(event, evidence);
    if (says_many_losses(event.reason))
      evidence.hint = "reduce the loss to one number first, with .mean() or .sum()";
    if (says_constraint(event.reason) || says_many_losses(event.reason)) return report(path, evidence);
    if (says_type(event.reason) && std::ranges::count(evidence.dtypes, "float16") > 0 &&
        std::ranges::count(evidence.dtypes, "float32") > 0) {
      path.topic = Topic::Float16;
    }
    const Write* success = last_success(event);
    // A layer that earlier inputs fitted has the right size.
    if (event.misfit && success == nullptr) {
      evidence.layer = describe_layer(host, event.site.module, event.misfit->argument, event.misfit->needed);
      if (evidence.layer && evidence.layer->size == evidence.layer->needed) evidence.layer.reset();
    }
    if (evidence.layer) path.topic = Topic::LayerSize;
    if (evidence.hint.empty() && !evidence.layer) evidence.hint = hint_for_float64(event);
    const Write* batch = history.last_before(history.now(), is_batch);
    if (batch != nullptr && is_short(*batch)) evidence.batch_size = batch->rows;
    if (const Write* reshape = find_fixed_batch(event)) {
      path = {reshape->site, path.symptom, path.chain};
      evidence.fixed_rows = reshape->rows;
      evidence.layer.reset();
      return report(path, evidence);
    }
    const Write* view = batch != nullptr ? find_lost_batch(*batch, evidence.shapes) : nullptr;
    if (view == nullptr && success != nullptr) view = find_greedy_squeeze(event, *success);
    if (view != nullptr) {
      path.cause = view->site;
      path.topic.reset();
      evidence.hint =
          view->has(kSqueezes)
              ? "name the axis, as in squeeze(1): a bare squeeze() also drops a batch of one"
              : "keep the batch's axis, as in x.view(x.size(0), -1), and size the next layer for the result";
    }
    report(path, evidence);
  }

 private:
  void report_objection(const OpRefused& event, Evidence evidence) {
    Path path{event.site, event.site};
    evidence.objection = event.objection;
    const auto operand = std::ranges::find_if(event.operands, &OpRefused::Operand::is_inference);
    if (evidence.objection == Objection::InferenceTensor && operand != event.operands.end()) {
      path.topic = Topic::InferenceMode;
      const Write* made = history.at(operand->write);
      while (made != nullptr && made->is_in_place()) made = history.at(made->previous);
      if (made != nullptr && made->change != Change::Found) path.cause = made->site;
    }
    report(path, evidence);
  }

  void add_makers(const OpRefused& event, Evidence& evidence) {
    constexpr std::size_t kMostMakers = 3;
    for (const OpRefused::Operand& operand : event.operands) {
      const Write* write = history.at(operand.write);
      if (write == nullptr || write->change == Change::Found || write->site.pass != Pass::Forward) continue;
      if (evidence.made_at.size() == kMostMakers) return;
      evidence.made_at.push_back(host.describe(write->site));
      evidence.made_at.back().label =
          text_of(operand.shape) + " comes from " + actor(evidence.made_at.back(), "here");
    }
  }

  /// NumPy saves float64 unless told otherwise, and models are float32.
  std::string hint_for_float64(const OpRefused& event) const {
    const auto wide = std::ranges::find(event.operands, "float64", &OpRefused::Operand::dtype);
    if (wide == event.operands.end() ||
        std::ranges::count(event.operands, "float32", &OpRefused::Operand::dtype) == 0) {
      return {};
    }
    const Write* write = history.at(wide->write);
    if (write == nullptr || !is_batch(*write)) return {};
    return "the data is float64: save it as float32, or convert each batch with .float()";
  }

  bool is_short(const Write& batch) const {
    const Write* before = history.last_before(batch.id, [&](const Write& write) {
      return is_batch(write) && write.site.line == batch.site.line && write.site.tick < batch.site.tick;
    });
    return before != nullptr && before->rows > batch.rows;
  }

  const Write* last_success(const OpRefused& event) const {
    return history.last_before(event.backward ? event.forward : history.now(),
                               [&](const Write& write) { return is_made_at(write, event.site); });
  }

  bool feeds(const Write& write, const OpRefused& event) const {
    return std::ranges::any_of(event.operands, [&](const OpRefused::Operand& each) {
      return history.descends_from(each.write, write.change == Change::Viewed ? write.previous : write.id);
    });
  }

  /// A reshape that used to keep the first axis, and now forces its old size on a batch of another.
  const Write* find_fixed_batch(const OpRefused& event) const {
    return history.last_before(history.now(), [&](const Write& view) {
      if (!view.has(kReshapes) || view.site.tick != event.site.tick || view.input_rows == view.rows ||
          view.site.pass != Pass::Forward)
        return false;
      const Write* usual = history.last_before(view.id, [&](const Write& write) {
        return is_made_at(write, view.site) && write.rank == view.rank && write.rows == view.rows;
      });
      return usual != nullptr && usual->input_rows == usual->rows &&
             usual->elements * view.input_rows == view.elements * usual->input_rows && feeds(view, event);
    });
  }

  /// One that has dropped more axes than ever before, since the refused line last got through.
  const Write* find_greedy_squeeze(const OpRefused& event, const Write& success) const {
    if (event.operands.empty()) return nullptr;
    // An index without axes is read as a number, so then only the loss of an axis shows the connection.
    const Write* usual = history.source_of(success);
    const bool lacks_axis = usual != nullptr && event.operands[0].shape.size() < usual->rank;
    std::map<Handle, std::uint8_t> least_ranks;  // By line.
    return history.first_since(0, [&](const Write& write) {
      if (!write.has(kSqueezes) || write.site.pass != Pass::Forward || write.site.library != nullptr)
        return false;
      std::uint8_t& least = least_ranks.try_emplace(write.site.line, write.rank).first->second;
      return std::exchange(least, std::min(least, write.rank)) > write.rank && write.id > success.id &&
             (lacks_axis || feeds(write, event));
    });
  }

  /// The reshape that lost the batch's axis, if that is why the op's operands do not fit.
  const Write* find_lost_batch(const Write& batch, const std::vector<Shape>& refused) const {
    if (refused.empty()) return nullptr;
    const auto rows_of = [](const Shape& shape) { return shape.empty() ? 0 : shape[0]; };
    return history.last_before(history.now(), [&](const Write& view) {
      if (view.id < batch.id || view.input_rows != batch.rows || view.rows == batch.rows) return false;
      if (view.rows != rows_of(refused[0])) return false;
      // A bare squeeze() is right for every batch but one of a single sample.
      if (view.has(kSqueezes)) return view.rank == refused[0].size();
      // Folding the batch into other axes is common and right. It is wrong if a label for each sample
      // follows.
      return view.has(kReshapes) && view.rank > 0 && refused.size() > 1 &&
             rows_of(refused[1]) == batch.rows && TensorInfo{.shape = refused[1]}.elements() != view.rows;
    });
  }
};

}  // namespace

extern const Rule rule = make_rule<Evidence, Listener, explain>("invalid-op");

}  // namespace culprit::probes::invalid_op
