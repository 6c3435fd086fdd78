// A rule's evidence is a struct that lists its fields once:
//
//   struct Evidence {
//     std::optional<Writer> writer;
//     void fields(auto&& field) { field("writer", writer, "What made the write"); }
//   };
//
// That list gives the report's JSON, its schema, and the table on its page. A field is a bool, an
// integer, a double, a string, a Site, an enum, another such struct, or an optional or a vector of these.
// An enum has `constexpr Names names_of(Writer)` beside it. What is unset or empty is left out of the JSON.
#pragma once

#include <algorithm>
#include <array>

#include "probes/core/incident.h"

namespace culprit::probes {

/// What an enum's values are called in reports, in their order.
using Names = std::array<std::string_view, 16>;

constexpr std::string_view name_in_reports(auto value) {
  return names_of(value)[static_cast<std::size_t>(value)];
}

template <class T>
concept HasFields = requires(T value) {
  value.fields([](const char*, auto&, const char*) {});
};

template <class T, template <class...> class Template>
inline constexpr bool kIsA = false;
template <template <class...> class Template, class... Parameters>
inline constexpr bool kIsA<Template<Parameters...>, Template> = true;

template <class T>
Json write_evidence(T value) {
  if constexpr (kIsA<T, std::optional>) {
    return value ? write_evidence(std::move(*value)) : Json();
  } else if constexpr (kIsA<T, std::vector>) {
    Json items = Json::array();
    for (auto& item : value) items.push_back(write_evidence(std::move(item)));
    return items;
  } else if constexpr (HasFields<T>) {
    Json object = Json::object();
    value.fields([&]<class Field>(const char* key, Field& field, const char* /*meaning*/) {
      if constexpr (requires { field.empty(); }) {
        if (field.empty()) return;
      }
      if (Json json = write_evidence(std::move(field)); !json.is_null()) object[key] = std::move(json);
    });
    return object;
  } else if constexpr (std::is_enum_v<T>) {
    return name_in_reports(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return json_value(value);
  } else {
    return value;
  }
}

/// Evidence also comes from other processes and from saved reports, so a value of the wrong type is not an
/// error: it is left unset, and the result is false.
template <class T>
bool read_evidence(const Json& json, T& value) {
  if constexpr (kIsA<T, std::optional>) {
    if (!read_evidence(json, value.emplace())) value.reset();
    return value.has_value();
  } else if constexpr (kIsA<T, std::vector>) {
    if (!json.is_array()) return false;
    for (const Json& item : json) {
      if (!read_evidence(item, value.emplace_back())) value.pop_back();
    }
  } else if constexpr (HasFields<T>) {
    if (!json.is_object()) return false;
    value.fields([&](const char* key, auto& field, const char* /*meaning*/) {
      if (json.contains(key)) read_evidence(json[key], field);
    });
  } else if constexpr (std::is_enum_v<T>) {
    const Names names = names_of(T{});
    const auto name = std::ranges::find(names, json.is_string() ? json.get<std::string>() : "");
    if (name == names.end() || name->empty()) return false;
    value = static_cast<T>(name - names.begin());
  } else if constexpr (std::is_same_v<T, double>) {
    const std::optional<double> number = number_in(json);
    value = number.value_or(0);
    return number.has_value();
  } else {
    try {
      json.get_to(value);
    } catch (const Json::exception&) {
      return false;
    }
  }
  return true;
}

template <class T>
T read_evidence(const Json& json) {
  T value{};
  read_evidence(json, value);
  return value;
}

/// The JSON Schema of what write_evidence() gives, with each field's meaning as its description.
template <class T>
Json evidence_schema() {
  if constexpr (kIsA<T, std::optional>) {
    return evidence_schema<typename T::value_type>();
  } else if constexpr (kIsA<T, std::vector>) {
    return {{"type", "array"}, {"items", evidence_schema<typename T::value_type>()}};
  } else if constexpr (HasFields<T>) {
    Json properties = Json::object();
    T().fields([&]<class Field>(const char* key, Field& /*field*/, const char* meaning) {
      (properties[key] = evidence_schema<Field>())["description"] = meaning;
    });
    return {{"type", "object"}, {"properties", properties}};
  } else if constexpr (std::is_enum_v<T>) {
    const Names names = names_of(T{});
    return {{"enum", std::vector<std::string>(names.begin(), std::ranges::find(names, ""))}};
  } else if constexpr (std::is_same_v<T, double>) {
    return {{"$ref", "#/$defs/number"}};
  } else if constexpr (std::is_same_v<T, Json>) {
    return Json::object();
  } else {
    return {{"type", std::is_same_v<T, std::int64_t> ? "integer" : Json(T()).type_name()}};
  }
}

}  // namespace culprit::probes
