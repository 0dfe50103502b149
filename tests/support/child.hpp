#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support/ranks.hpp"

namespace weft::test {

/// Runs `body` in a child of a process that has Weft's threads, and returns its wait status. The child then exits as a
/// program would, except under a sanitizer, which would miss the parent's threads.
inline int statusOfForkedChild(const std::function<void()>& body) {
  static_cast<void>(std::fflush(nullptr));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    EXPECT_NO_THROW(body());
    const int status = testing::Test::HasFailure() ? 1 : 0;
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    static_cast<void>(std::fflush(nullptr));
    _exit(status);
#else
    std::exit(status);
#endif
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace weft::test
