#include "cli/tune/progress.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <iostream>

namespace weft::cli {

namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

bool canRedraw() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

size_t terminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(size_t steps) : steps_(steps), onTerminal_(canRedraw()) {}

Progress::~Progress() {
  if (onTerminal_) std::cerr << kEraseLine;
}

void Progress::begin(const std::string& step) {
  constexpr size_t kBarColumns = 24;
  const size_t done = begun_++;
  std::string line = fmt::format("{:3}%  {}", 100 * done / steps_, step);
  if (done > 0) {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
    line += fmt::format(", {:.0f} s left", std::ceil(spent.count() / done * (steps_ - done)));
  }
  if (onTerminal_) {
    line = fmt::format("[{:<{}}] {}", std::string(kBarColumns * done / steps_, '#'), kBarColumns, line);
    // A line that wraps cannot be erased.
    std::cerr << kEraseLine + line.substr(0, terminalColumns() - 1);
  } else if (done == 0 || 10 * done / steps_ > 10 * (done - 1) / steps_) {
    std::cerr << line + "\n";
  }
}

}  // namespace weft::cli
