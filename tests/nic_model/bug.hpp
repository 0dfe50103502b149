#pragma once

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#define NIC_MODEL_EXPORT extern "C" __attribute__((visibility("default")))

namespace nic_model {

/// Ends the process over a mistake that real hardware would not report, or not to the caller.
[[noreturn]] __attribute__((format(printf, 1, 2), cold)) inline void bug(const char* format, ...) {
  char text[400];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "nic model: %s\n", text);
  std::abort();
}

}  // namespace nic_model
