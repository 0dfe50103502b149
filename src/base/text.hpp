#pragma once

#include <fmt/core.h>

#include <sstream>
#include <string>
#include <string_view>

namespace weft::detail {

std::string formatArguments(fmt::string_view pattern, fmt::format_args arguments);

/// `fmt::format`, with its machinery compiled in one file instead of in every caller's.
template <class... Arguments>
std::string text(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
  return formatArguments(pattern, fmt::make_format_args(arguments...));
}

/// What `operator<<` prints.
template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

std::string_view trimmed(std::string_view value);
std::string lowerCase(std::string_view value);
/// Text from outside, with control characters replaced so that it cannot steer a terminal or forge a log line.
std::string printable(std::string_view value);

}  // namespace weft::detail
