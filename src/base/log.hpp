#pragma once

#include <string>

namespace weft::detail {

/// In the order of `WEFT_LOG_LEVEL`'s choices.
enum class LogLevel { Debug, Info, Warning, Error, None };

/// Reads the log's settings, and throws if they are wrong.
void configureLog();

void log(LogLevel level, const std::string& message) noexcept;

}  // namespace weft::detail
