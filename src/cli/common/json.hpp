#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace weft::cli {

using Json = nlohmann::ordered_json;

template <class T>
Json orNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json orNull(const std::string& value) { return value.empty() ? Json() : Json(value); }

/// With what is not UTF-8 replaced.
inline std::string toText(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace weft::cli
