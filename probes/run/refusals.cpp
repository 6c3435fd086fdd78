// Faults whose cause is the place where PyTorch would raise.
#include "probes/run/faults.h"
#include "probes/run/lost_batch.h"

namespace culprit::probes {

using namespace engine;

namespace {

/// NumPy saves float64 unless told otherwise, and models are float32.
void suggest_cast_of_column(Run& run, const OpError& error, Json& evidence) {
  const Json& dtypes = evidence["dtypes"];
  const auto has = [&](const char* dtype) {
    return std::find(dtypes.begin(), dtypes.end(), dtype) != dtypes.end();
  };
  if (run.cursor().stage != Run::Stage::Step || error.misfit || !has("float64") || !has("float32")) return;
  const Split& split = run.split_of(error.site.when.phase);
  std::string lines;
  for (std::size_t i = 0; i < split.config().columns.size(); ++i) {
    if (split.column(i).dtype() != DType::Float64) continue;
    lines += fmt::format("{0}`{1} = {1}.float()`", lines.empty() ? "" : " and ",
                         split.config().columns[i].name.text());
  }
  if (lines.empty()) return;
  evidence["hint"] =
      fmt::format("the data is float64: save it as float32, or start the step with {}{}", lines,
                  run.config().standard_loop ? " in a loop of your own, under \"phases\"" : "");
}

}  // namespace

Json describe_layer(const Ledger& ledger, const Module& module, Symbol argument, std::int64_t needed) {
  Json layer = {{"module", module.path.text()},
                {"type", module.type_name()},
                {"argument", argument.text()},
                {"needed", needed},
                {"site", ledger.site(module.created_at)}};
  const Value* size = module.find(argument);
  if (size != nullptr && size->is_integer()) layer["size"] = size->integer();
  return layer;
}

Incident explain_refusal(const Ledger& ledger, Replayer& replayer, const OpError& error) {
  Incident incident{"invalid-op", ledger.site(error.site), ledger.site(error.site)};
  Json& evidence = incident.evidence;
  evidence = {{"reason", error.what()}, {"shapes", Json::array()}, {"dtypes", Json::array()}};
  for (const Tensor& operand : error.operands) {
    evidence["shapes"].push_back(json_dims(operand.shape()));
    evidence["dtypes"].push_back(name_of(operand.dtype()));
  }
  suggest_cast_of_column(ledger.run, error, evidence);
  if (!error.hint.empty()) evidence["hint"] = error.hint;
  if (error.misfit && error.layer && error.layer->find(error.misfit->argument) != nullptr) {
    evidence["layer"] = describe_layer(ledger, *error.layer, error.misfit->argument, error.misfit->needed);
  }
  Run& run = ledger.run;
  if (run.cursor().stage == Run::Stage::Step && error.site.when.step > 0) {
    const std::int64_t size = std::ssize(run.rows_at(error.site.when));
    if (size < run.split_of(error.site.when.phase).config().batch_size) evidence["batch_size"] = size;
  }
  if (const std::optional<engine::Site> maker = find_lost_batch(replayer, error)) {
    incident.cause = ledger.site(*maker);
    evidence["hint"] =
        maker->op == "squeeze"
            ? "name the axis, as in squeeze(1): a bare squeeze() also drops a batch of one"
            : "keep the batch's axis, as in x.view(x.size(0), -1), and size the next layer for the result";
  }
  return incident;
}

Incident explain_leaf_write(const Ledger& ledger, const LeafWriteError& error) {
  Incident incident{"leaf-inplace", ledger.site(error.site), ledger.site(error.site)};
  const bool is_view = !error.written->leaf_requires_grad;
  const Symbol name = (is_view ? error.written->base : error.written)->name;
  if (name != Symbol()) incident.evidence["tensor"] = name.text();
  incident.evidence["view"] = is_view;
  return incident;
}

}  // namespace culprit::probes
