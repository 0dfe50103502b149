#pragma once

#include <chrono>
#include <string>

namespace weft::cli {

/// On standard error: a bar that is gone in the end, or a line for each tenth where that is no terminal.
class Progress {
 public:
  explicit Progress(size_t steps);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// The step before is done.
  void begin(const std::string& step);

 private:
  const size_t steps_;
  const bool onTerminal_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  size_t begun_ = 0;
};

}  // namespace weft::cli
