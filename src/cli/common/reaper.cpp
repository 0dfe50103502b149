#include "cli/common/reaper.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>
#include <vector>

namespace weft::cli {

namespace {

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    std::string line;
    std::getline(std::ifstream(entry.path() / "stat"), line, '\0');
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    std::istringstream afterName(line.substr(line.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (afterName >> state >> parent && parent == getpid()) found.push_back(std::stoi(line));
  }
  return found;
}

/// Killing a child makes its own children a subreaper's, so this goes on until there are none.
void killDescendants() {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (pid_t ended = 0; (ended = waitpid(-1, nullptr, WNOHANG)) >= 0 && std::chrono::steady_clock::now() < limit;) {
    if (ended > 0) continue;
    for (const pid_t child : children()) kill(child, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void sendEvent(int socket, Reaper::Event event) { send(socket, &event, sizeof event, MSG_NOSIGNAL); }

/// The reaper's main loop, which runs until the launcher's end of the socket closes.
void serveLauncher(int socket, int count, const Reaper::StartRank& startRank) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // What kills the launcher by its name or its process group must spare this one. So it takes another name, and leaves
  // the session with the last rank's start. In another group of that session, each rank's exit could make Linux take
  // the launcher's group for newly orphaned, and send it SIGHUP.
  prctl(PR_SET_NAME, "rank-reaper");
  const pid_t launcher = getppid();

  Descriptor signals;
  std::map<pid_t, int> ranks;
  try {
    signals = {signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK), "watch for signals"};
    for (int rank = 0; rank < count; ++rank) ranks[startRank(rank, rank + 1 == count)] = rank;
  } catch (const SysError& error) {
    return sendEvent(socket,
                     {.rank = static_cast<int>(ranks.size()), .waitStatus = 0, .startError = error.getErrorCode()});
  }

  while (true) {
    std::array<pollfd, 2> ready{{{socket, POLLIN, 0}, {signals.get(), POLLIN, 0}}};
    poll(ready.data(), ready.size(), -1);
    if (int signal = 0; ready[0].revents != 0) {
      if (recv(socket, &signal, sizeof signal, 0) <= 0) return;
      for (const auto& [process, rank] : ranks) kill(process, signal);
    }
    for (signalfd_siginfo received{}; read(signals.get(), &received, sizeof received) > 0;) {
      // A rank that signals its parent means the launcher.
      if (received.ssi_code == SI_USER && ranks.contains(received.ssi_pid)) kill(launcher, received.ssi_signo);
    }
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (const auto rank = ranks.extract(ended))
        sendEvent(socket, {.rank = rank.mapped(), .waitStatus = status, .startError = 0});
    }
  }
}

}  // namespace

Reaper::Reaper(int ranks, const StartRank& startRank) {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data());
  socket_ = {ends[0], "make a pair of sockets"};
  const Descriptor reapersEnd(ends[1], "make a pair of sockets");
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
  const pid_t reaper = fork();
  if (reaper < 0) throw SysError("could not start a process; see ulimit -u and the cgroup's pids.max", errno);
  if (reaper == 0) {
    socket_ = Descriptor();
    serveLauncher(reapersEnd.get(), ranks, startRank);
    killDescendants();
    _exit(0);
  }
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

Reaper::~Reaper() {
  socket_ = Descriptor();
  killDescendants();
  prctl(PR_SET_CHILD_SUBREAPER, 0);
}

std::optional<Reaper::Event> Reaper::takeEvent() {
  Event event{};
  return recv(socket_.get(), &event, sizeof event, 0) == sizeof event ? std::optional(event) : std::nullopt;
}

void Reaper::signalRanks(int signal) { send(socket_.get(), &signal, sizeof signal, MSG_NOSIGNAL); }

}  // namespace weft::cli
