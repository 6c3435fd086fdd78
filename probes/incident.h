#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "probes/site.h"

namespace culprit::probes {

using Json = nlohmann::ordered_json;

/// The facts of one fault, without wording. `run`, `check` and `watch` all produce these.
/// docs/incidents.md lists the evidence of each rule.
struct Incident {
  std::string rule;
  Site cause, symptom;
  std::vector<Site> chain;  ///< The sites between them, from cause to symptom.
  Json evidence = Json::object();
};

/// A number as reports hold it: NaN and the infinities are the strings "nan", "inf" and "-inf".
Json json_number(double value);

void to_json(Json& json, const Site& site);
void from_json(const Json& json, Site& site);
void to_json(Json& json, const Incident& incident);
void from_json(const Json& json, Incident& incident);

}  // namespace culprit::probes
