#include "probes/core/incident.h"

#include <cmath>

#include "probes/core/secrets.h"

namespace culprit::probes {
namespace {

/// Calls `field(name, member)` for each member, so that reading and writing cannot drift apart.
void for_each_field(auto& site, auto field) {
  field("pointer", site.pointer);
  field("file", site.file);
  field("line", site.line);
  field("column", site.column);
  field("end_column", site.end_column);
  field("source", site.source);
  field("module", site.module);
  field("op", site.op);
  field("pass", site.pass);
  field("phase", site.phase);
  field("epoch", site.epoch);
  field("step", site.step);
  field("replica", site.replica);
  field("rank", site.rank);
  field("kernel", site.kernel);
  field("label", site.label);
}

template <class T>
constexpr bool kIsOptional = std::is_same_v<T, std::optional<std::int64_t>>;

}  // namespace

Json json_number(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value > 0 ? "inf" : "-inf";
  return value;
}

Json json_value(double value) {
  const bool is_whole = value == std::trunc(value) && std::abs(value) <= 0x1p53;
  return is_whole ? Json(static_cast<std::int64_t>(value)) : json_number(value);
}

std::optional<double> number_in(const Json& json) {
  if (json.is_number()) return json.get<double>();
  if (json == "nan") return NAN;
  if (json == "inf") return HUGE_VAL;
  return json == "-inf" ? std::optional(-HUGE_VAL) : std::nullopt;
}

Json masked_json(Json json) {
  if (json.is_string()) return mask_secrets(json.get_ref<const std::string&>());
  if (!json.is_structured()) return json;
  for (const auto& item : json.items()) {
    if (item.key() == "file" && item.value().is_string()) {
      mask_path(item.value().get_ref<std::string&>());
    } else {
      item.value() = masked_json(std::move(item.value()));
    }
  }
  return json;
}

std::string masked_text(Json json) {
  return masked_json(std::move(json)).dump(-1, ' ', false, Json::error_handler_t::replace);
}

void to_json(Json& json, const Site& site) {
  json = Json::object();
  for_each_field(site, [&]<class T>(const char* name, const T& member) {
    if (member == T{}) return;
    if constexpr (kIsOptional<T>) {
      json[name] = *member;
    } else {
      json[name] = member;
    }
  });
}

void from_json(const Json& json, Site& site) {
  for_each_field(site, [&]<class T>(const char* name, T& member) {
    if (!json.contains(name)) return;
    member = json.at(name).get<std::conditional_t<kIsOptional<T>, std::int64_t, T>>();
  });
}

void to_json(Json& json, const Incident& incident) {
  json = {{"rule", incident.rule},
          {"cause", incident.cause},
          {"symptom", incident.symptom},
          {"chain", incident.chain},
          {"evidence", incident.evidence}};
}

void from_json(const Json& json, Incident& incident) {
  json.at("rule").get_to(incident.rule);
  json.at("cause").get_to(incident.cause);
  json.at("symptom").get_to(incident.symptom);
  incident.chain = json.value("chain", std::vector<Site>());
  incident.evidence = json.value("evidence", Json::object());
}

}  // namespace culprit::probes
