// Faults whose cause is the place where PyTorch would raise.
#include "probes/run/faults.h"

namespace culprit::probes {

using namespace engine;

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

Incident explain_refusal(const Ledger& ledger, const OpError& error) {
  Incident incident{"invalid-op", ledger.site(error.site), ledger.site(error.site)};
  Json& evidence = incident.evidence;
  evidence = {{"reason", error.what()}, {"shapes", Json::array()}, {"dtypes", Json::array()}};
  for (const Tensor& operand : error.operands) {
    evidence["shapes"].push_back(json_dims(operand.shape()));
    evidence["dtypes"].push_back(name_of(operand.dtype()));
  }
  if (!error.hint.empty()) evidence["hint"] = error.hint;
  if (error.misfit && error.layer && error.layer->find(error.misfit->argument) != nullptr) {
    evidence["layer"] = describe_layer(ledger, *error.layer, error.misfit->argument, error.misfit->needed);
  }
  Run& run = ledger.run;
  if (run.cursor().stage == Run::Stage::Step && error.site.when.step > 0) {
    const std::int64_t size = std::ssize(run.rows_at(error.site.when));
    if (size < run.split_of(error.site.when.phase).config().batch_size) evidence["batch_size"] = size;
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
