#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "probes/core/site.h"

namespace culprit::probes {

using Json = nlohmann::ordered_json;

/// The facts of one fault, without wording. `run`, `check` and `watch` all produce these.
struct Incident {
  std::string rule;
  Site cause, symptom;
  std::vector<Site> chain;         ///< The sites between them, from cause to symptom.
  Json evidence = Json::object();  ///< As write_evidence() gives it, so that keys of other releases are kept.
};

/// A number as reports hold it: NaN and the infinities are the strings "nan", "inf" and "-inf".
Json json_number(double value);
/// The same, but a whole number is an integer.
Json json_value(double value);
/// Reads what these two write.
std::optional<double> number_in(const Json& json);

/// With the credentials in its strings masked, and each `file` taken for a path. Sites and findings are
/// masked as JSON, so that a new field cannot be forgotten.
Json masked_json(Json json);
/// The same, on one line.
std::string masked_text(Json json);

void to_json(Json& json, const Site& site);
void from_json(const Json& json, Site& site);
void to_json(Json& json, const Incident& incident);
void from_json(const Json& json, Incident& incident);

}  // namespace culprit::probes
