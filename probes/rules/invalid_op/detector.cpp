#include "probes/rules/invalid_op/devices.h"
#include "probes/rules/invalid_op/misuses.h"
#include "probes/rules/invalid_op/origins.h"
#include "probes/rules/invalid_op/scaler.h"

namespace culprit::probes::invalid_op {
namespace {

bool differ_in_channels(const std::vector<Shape>& shapes) {
  return std::ranges::all_of(shapes, [&](const Shape& shape) {
    return shape.size() == 3 && shapes[0].size() == 3 && shape[0] <= 4 && shape[1] == shapes[0][1] &&
           shape[2] == shapes[0][2];
  });
}

class Listener : public Detector {
 public:
  using Detector::Detector;

  void on(const OpRefused& event) {
    if (misstep_in(event.reason) || !first_time(event.site)) return;
    Path path{event.site, event.site};
    Evidence evidence{event.reason, event.hint};
    if (event.backward) path.chain.push_back({*event.backward, "PyTorch raises only here"});
    if (says_no_derivative(event.reason) || says_wrong_gradients(event.reason)) return report(path, evidence);
    for (const OpRefused::Operand& operand : event.operands) {
      evidence.shapes.push_back(operand.shape);
      evidence.dtypes.push_back(operand.dtype);
    }
    if (trace_misuse(host, history, event, path, evidence)) return report(path, evidence);
    if (!event.container.empty()) {
      evidence.container = event.container;
      add_makers(event, evidence);
      return report(path, evidence);
    }
    if (const auto place =
            event.site.op != nullptr ? place_of_indices(*event.site.op, evidence) : std::nullopt)
      evidence.fractions = event.operands[*place].has_fractions;
    if (evidence.fractions == true && says_type(event.reason)) evidence.hint.clear();  // It is a cast.
    if (event.objection) return report_objection(event, evidence);
    if (trace_stray(host, history, event, path, evidence)) return report(path, evidence);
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
    const Origins origins(history, event);
    if (const Write* batch = origins.short_batch()) evidence.batch_size = batch->rows;
    if (const std::optional<Origins::FixedBatch> fixed = origins.fixed_batch()) {
      path.cause = fixed->write->site;
      evidence.fixed_rows = fixed->size;
    } else if (!explain_misfit(event, origins, path, evidence)) {
      explain_shapes(event, origins, path, evidence);
    }
    report(path, evidence);
  }

 private:
  /// False unless the running layer expects another size than its input has.
  bool explain_misfit(const OpRefused& event, const Origins& origins, Path& path, Evidence& evidence) {
    if (!event.misfit) return false;
    const std::optional<LayerEvidence> layer =
        describe_layer(host, event.site.module, event.misfit->argument, event.misfit->needed);
    if (!layer || layer->size == layer->needed) return false;
    if (const Write* reshape = origins.cut_samples(*layer->size)) {
      path.cause = reshape->site;
      evidence.layout = reshape->has(kJoins) ? Layout::JoinFeatures : Layout::Flatten;
    } else if (origins.has_fitted()) {
      if (blame_view(origins, origins.greedy_squeeze(), path, evidence)) return true;
      evidence.layout = origins.layout_for(*layer->size);
      evidence.layer = layer;
      evidence.fitted = true;
    } else {
      evidence.layer = layer;
      evidence.layout = origins.layout_for(*layer->size);
      if (!evidence.layout && !blame_view(origins, origins.lost_batch(), path, evidence))
        path.topic = Topic::LayerSize;
    }
    return true;
  }

  void explain_shapes(const OpRefused& event, const Origins& origins, Path& path, Evidence& evidence) {
    if (event.site.has(kFetching) && event.site.op != nullptr && event.site.op->has(kStacks)) {
      evidence.hint =
          differ_in_channels(evidence.shapes)
              ? "the images differ in their channels: bring all to one mode, as with convert(\"RGB\")"
              : "a stack needs one size: resize the samples, or pad them in a collate_fn; for the parts of "
                "one sample, use cat";
    } else if (event.site.has(kOptimizer) && says(event.reason, "must match the size", "broadcast shape")) {
      evidence.hint =
          "the optimizer's state is for other shapes: after a layer is replaced or resized, make a new "
          "optimizer, and do not load the old one's state_dict";
    } else if (evidence.hint.empty()) {
      evidence.hint = hint_for_float64(event);
    }
    if (!blame_view(origins, origins.lost_batch(), path, evidence))
      blame_view(origins, origins.greedy_squeeze(), path, evidence);
  }

  /// Whether its line used to give one number for each row.
  bool was_a_column(const Write* write) const {
    if (write == nullptr || write->rank != 2) return false;
    const Write* usual = history.last_before(write->id, [&](const Write& earlier) {
      return earlier.op == write->op && earlier.site.line == write->site.line &&
             earlier.site.module == write->site.module && earlier.site.pass == Pass::Forward &&
             earlier.elements > 1;
    });
    return usual != nullptr && usual->rows == usual->elements;
  }

  bool blame_view(const Origins& origins, const Write* view, Path& path, Evidence& evidence) const {
    if (view == nullptr) return false;
    path.cause = view->site;
    path.topic.reset();
    if (view->has(kSqueezes)) {
      evidence.hint = "name the axis, as in squeeze(1): a bare squeeze() also drops a batch of one";
      if (was_a_column(history.source_of(*view))) evidence.axis = 1;
    } else if (origins.reshapes_states(*view)) {
      evidence.hint =
          "this makes a row of each layer, direction or time step: take the last, as in h[-1] or, with "
          "batch_first, out[:, -1]";
    } else {
      evidence.hint =
          "keep the batch's axis, as in x.view(x.size(0), -1), and size the next layer for the result";
    }
    return true;
  }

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
    std::set<WriteId> seen;
    for (const OpRefused::Operand& operand : event.operands) {
      const Write* write = history.at(operand.write);
      if (write == nullptr || write->change == Change::Found || write->site.pass != Pass::Forward ||
          write->site.has(kConstructing) || !seen.insert(write->id).second)
        continue;
      if (evidence.made_at.size() == kMostMakers) return;
      evidence.made_at.push_back(host.describe(write->site));
      evidence.made_at.back().label =
          text_of(operand.shape) + " comes from " +
          (write->has(kImports) ? "Python's or NumPy's values" : actor(evidence.made_at.back(), "here"));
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
    if (write == nullptr || write->change != Change::Loaded) return {};
    return "the data is float64: save it as float32, or convert each batch with .float()";
  }
};

constexpr std::array kDetectors{&kDetector<Listener>, &kScalerSteps};

}  // namespace

extern const Rule rule = make_rule<Evidence, explain>("invalid-op", kDetectors);

}  // namespace culprit::probes::invalid_op
