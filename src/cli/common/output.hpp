#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace weft::cli {

/// Makes sure that a write fails with an error, also past `ulimit -f`, and that no file takes the place of a closed
/// standard stream. Programs that this one starts see no change.
void prepareOutput();

/// Flushes standard output, and throws if any of it was lost.
void flushOutput();
/// Writes `text` first.
void writeOutput(std::string_view text);
/// For the end, when a network file system may still report a full disk.
void finishOutput();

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
