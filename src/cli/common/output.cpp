#include "cli/common/output.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <weft/errors.hpp>

namespace weft::cli {

namespace {

[[noreturn]] void failToWriteOutput(int code) { throw SysError("cannot write to standard output", code); }

}  // namespace

void prepareOutput() {
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    if (fcntl(number, F_GETFD) < 0) open("/", O_PATH | O_CLOEXEC);
  }
  // Unlike SIG_IGN, a handler does not last through exec.
  if (std::signal(SIGXFSZ, [](int) {}) == SIG_IGN) static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
}

void flushOutput() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) failToWriteOutput(errno);
}

void writeOutput(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) failToWriteOutput(errno);
  flushOutput();
}

void finishOutput() {
  flushOutput();
  if (const int copy = dup(STDOUT_FILENO); copy >= 0 && close(copy) != 0) failToWriteOutput(errno);
}

}  // namespace weft::cli
