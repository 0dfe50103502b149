#include "cli/processes.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <thread>
#include <weft/errors.hpp>

namespace weft::cli {

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// After one rank fails, the others get this long to notice and to say so.
constexpr auto kTimeToNotice = 5s;
/// After a request to end, they get this long to do it.
constexpr auto kTimeToEnd = 2s;
constexpr int kCannotRun = 127;

/// Never throws: nobody may be reading any more.
void say(const std::string& line) { static_cast<void>(std::fputs(("weft: " + line + "\n").c_str(), stderr)); }

struct StartFailure : SysError {
  using SysError::SysError;
};

/// -1 keeps this process's stream.
struct Streams {
  int input = -1;
  int output = -1;
};

/// The child is killed if this process dies.
pid_t start(const Command& command, const Variables& variables, Streams streams) {
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  std::array<int, 2> report{};
  if (pipe2(report.data(), O_CLOEXEC) != 0) throw SysError("could not make a pipe", errno);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(kCannotRun);
    if (streams.input >= 0) dup2(streams.input, STDIN_FILENO);
    if (streams.output >= 0) dup2(streams.output, STDOUT_FILENO);
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    execvp(arguments.front(), arguments.data());
    const int code = errno;
    _exit(write(report[1], &code, sizeof code) < 0 ? 1 : kCannotRun);
  }
  int code = errno;
  close(report[1]);
  const bool failed = child < 0 || read(report[0], &code, sizeof code) > 0;
  close(report[0]);
  if (child > 0 && failed) waitpid(child, nullptr, 0);
  if (failed) throw StartFailure(fmt::format("could not run \"{}\"", command.front()), code);
  return child;
}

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

sigset_t heldSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGQUIT, SIGPIPE}) sigaddset(&signals, signal);
  struct sigaction hangUp{};
  sigaction(SIGHUP, nullptr, &hangUp);
  if (hangUp.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // It is ignored under nohup.
  return signals;
}

class Supervisor {
 public:
  Supervisor() {
    holdSignals();
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));
    prctl(PR_SET_CHILD_SUBREAPER, 1);  // Orphans become our children, so that none can get away.
  }

  /// Killing a child makes its own children ours, so this goes on until there are none.
  ~Supervisor() {
    const Clock::time_point limit = Clock::now() + 30s;
    while (waitpid(-1, nullptr, WNOHANG) >= 0 && Clock::now() < limit) {
      for (const pid_t child : children()) kill(child, SIGKILL);
      std::this_thread::sleep_for(1ms);
    }
    prctl(PR_SET_CHILD_SUBREAPER, 0);
  }
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;

  int run(const Job& job) {
    const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    for (size_t rank = 0; rank < job.processes.size(); ++rank) {
      ranks_[start(job.command, job.processes[rank], {rank == 0 ? -1 : nothing})] = rank;
    }
    close(nothing);
    named_ = ranks_.size() > 1;

    std::optional<siginfo_t> request = await(Clock::time_point::max(), !job.keepsGoing);
    if (!request) request = await(Clock::now() + kTimeToNotice, false);
    if (request && status_ == 0) status_ = kSignalled + request->si_signo;
    if (ranks_.empty()) return status_;

    if (job.beforeEnding) job.beforeEnding();
    // A terminal has sent its signal to the ranks already.
    if (!request || request->si_code != SI_KERNEL) {
      for (const auto& [process, rank] : ranks_) kill(process, request ? request->si_signo : SIGTERM);
    }
    await(Clock::now() + kTimeToEnd, false);
    return status_;
  }

 private:
  /// Returns when no rank is left, at `limit`, or with a signal that asks this process to end.
  std::optional<siginfo_t> await(Clock::time_point limit, bool untilFailure) {
    while (!ranks_.empty() && !(untilFailure && status_ != 0) && Clock::now() < limit) {
      const timespec pause{0, 50'000'000};
      siginfo_t received{};
      if (sigtimedwait(&signals_, &received, &pause) > 0 && received.si_signo != SIGCHLD &&
          received.si_signo != SIGPIPE) {
        return received;
      }
      int state = 0;
      for (pid_t ended = 0; (ended = waitpid(-1, &state, WNOHANG)) > 0;) note(ended, state);
    }
    return std::nullopt;
  }

  void note(pid_t process, int state) {
    const auto rank = ranks_.extract(process);
    if (!rank || status_ != 0 || state == 0) return;
    const bool signalled = WIFSIGNALED(state);
    status_ = signalled ? kSignalled + WTERMSIG(state) : WEXITSTATUS(state);
    if (signalled) {
      say(fmt::format("rank {} was ended by signal {} ({})", rank.mapped(), WTERMSIG(state),
                      sigdescr_np(WTERMSIG(state)) != nullptr ? sigdescr_np(WTERMSIG(state)) : "real-time"));
    } else if (named_) {
      say(fmt::format("rank {} exited with status {}", rank.mapped(), status_));
    }
  }

  const sigset_t signals_ = heldSignals();
  std::map<pid_t, size_t> ranks_;
  bool named_ = false;
  int status_ = 0;
};

}  // namespace

void holdSignals() {
  const sigset_t signals = heldSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Job ranksOf(Command command, int count) {
  std::random_device random("/dev/urandom");
  const std::string secret = fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  Job job{std::move(command), {}, {}};
  for (int rank = 0; rank < count; ++rank) {
    job.processes.push_back(
        {{"WEFT_RANK", std::to_string(rank)}, {"WEFT_NRANKS", std::to_string(count)}, {"WEFT_JOB", secret}});
  }
  return job;
}

int run(const Job& job) {
  try {
    return Supervisor().run(job);
  } catch (const StartFailure& error) {
    say(error.what());
    return kCannotRun;
  }
}

std::optional<std::string> ask(const Command& command, const std::string& input) {
  // Files, not pipes, because a daemon that the helper starts may keep them open.
  const Streams streams{memfd_create("input", MFD_CLOEXEC), memfd_create("output", MFD_CLOEXEC)};
  Command limited{"timeout", "30"};
  limited.insert(limited.end(), command.begin(), command.end());
  int state = 1;
  if (pwrite(streams.input, input.data(), input.size(), 0) >= 0) waitpid(start(limited, {}, streams), &state, 0);
  std::string output(1 << 16, '\0');
  output.resize(std::max<ssize_t>(0, pread(streams.output, output.data(), output.size(), 0)));
  close(streams.input);
  close(streams.output);
  return state == 0 ? std::optional(output) : std::nullopt;
}

bool isInstalled(const std::string& program) {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((std::filesystem::path(folder) / program).c_str(), X_OK) == 0) return true;
  }
  return false;
}

std::string ownPath() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace weft::cli
