#include "base/thread.hpp"

#include <csignal>

namespace weft::detail {

std::thread startThread(std::string name, std::function<void()> run) {
  return std::thread([name = std::move(name), run = std::move(run)] {
    sigset_t others;
    sigfillset(&others);
    // A thread's own crash must still reach the program's handler, and the sanitizers'.
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&others, own);
    pthread_sigmask(SIG_BLOCK, &others, nullptr);
    pthread_setname_np(pthread_self(), name.c_str());
    run();
  });
}

}  // namespace weft::detail
