#include "cli/common/processes.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <random>
#include <sstream>
#include <weft/errors.hpp>

#include "cli/common/output.hpp"
#include "cli/common/reaper.hpp"

namespace weft::cli {

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// After one rank fails, the others get this long to notice and to say so.
constexpr auto kTimeToNotice = 5s;
/// After a request to end, they get this long to do it.
constexpr auto kTimeToEnd = 2s;
constexpr int kCannotRun = 127;

/// Never throws, and gives up after a second: nobody may be reading any more.
void say(const std::string& line) {
  pollfd room{STDERR_FILENO, POLLOUT, 0};
  if (poll(&room, 1, 1000) == 1) static_cast<void>(std::fputs(("weft: " + line + "\n").c_str(), stderr));
}

struct StartFailure : SysError {
  using SysError::SysError;
};

[[noreturn]] void failToStart(const Command& command, int code) {
  const char* limits = code == EAGAIN ? " (see ulimit -u and the cgroup's pids.max)" : "";
  throw StartFailure(fmt::format("could not run \"{}\"{}", command.front(), limits), code);
}

/// The reading end, and the writing end.
std::pair<Descriptor, Descriptor> makePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw SysError("could not make a pipe", errno);
  return {Descriptor(ends[0], "make a pipe"), Descriptor(ends[1], "make a pipe")};
}

/// -1 keeps this process's stream.
struct Streams {
  int input = -1;
  int output = -1;
};

/// The child is killed if this process dies. With `thenLeaves`, this process moves to a session of its own before the
/// command starts, and the child stays behind.
pid_t start(const Command& command, const Variables& variables, Streams streams, bool thenLeaves = false) {
  auto [reading, writing] = makePipe();

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(kCannotRun);
    while (thenLeaves && getsid(parent) == getsid(0)) usleep(100);
    if (streams.input >= 0) dup2(streams.input, STDIN_FILENO);
    if (streams.output >= 0) dup2(streams.output, STDOUT_FILENO);
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    const int code = execute(command);
    _exit(write(writing.get(), &code, sizeof code) < 0 ? 1 : kCannotRun);
  }
  int code = errno;
  if (thenLeaves) setsid();
  writing = Descriptor();
  const bool failed = child < 0 || read(reading.get(), &code, sizeof code) > 0;
  if (child > 0 && failed) waitpid(child, nullptr, 0);
  if (failed) failToStart(command, code);
  return child;
}

sigset_t heldSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGQUIT, SIGPIPE, SIGUSR1, SIGUSR2}) sigaddset(&signals, signal);
  struct sigaction hangUp{};
  sigaction(SIGHUP, nullptr, &hangUp);
  if (hangUp.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // It is ignored under nohup.
  return signals;
}

class Supervisor {
 public:
  explicit Supervisor(const Job& job) : job_(job), left_(job.processes.size()) {
    holdSignals();
    const sigset_t held = heldSignals();
    signals_ = {signalfd(-1, &held, SFD_CLOEXEC | SFD_NONBLOCK), "watch for signals"};
    const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
    Descriptor output;
    if (job.relaysOutput) {
      std::tie(relayed_, output) = makePipe();
      fcntl(relayed_.get(), F_SETFL, O_NONBLOCK);
    }
    reaper_.emplace(left_, [&](int rank, bool isLast) {
      return start(job.command, job.processes[rank], {rank == 0 ? -1 : nothing.get(), output.get()}, isLast);
    });
  }

  int run() {
    std::optional<signalfd_siginfo> request = await(Clock::time_point::max(), !job_.keepsGoing);
    if (!request) request = await(Clock::now() + kTimeToNotice, false);
    if (request && status_ == 0) status_ = kSignalled + request->ssi_signo;
    if (left_ == 0) return status_;

    if (job_.beforeEnding) job_.beforeEnding();
    // A terminal has sent its signal to the ranks already.
    if (!request || request->ssi_code != SI_KERNEL) reaper_->signalRanks(request ? request->ssi_signo : SIGTERM);
    await(Clock::now() + kTimeToEnd, false);
    return status_;
  }

 private:
  /// Returns when no rank is left, at `limit`, or with a signal that asks this process to end.
  std::optional<signalfd_siginfo> await(Clock::time_point limit, bool untilFailure) {
    while (left_ > 0 && !(untilFailure && status_ != 0) && Clock::now() < limit) {
      std::array<pollfd, 3> ready{
          {{reaper_->events(), POLLIN, 0}, {signals_.get(), POLLIN, 0}, {relayed_.get(), POLLIN, 0}}};
      poll(ready.data(), ready.size(), 50);
      for (signalfd_siginfo received{}; read(signals_.get(), &received, sizeof received) > 0;) {
        if (received.ssi_signo == SIGUSR1 || received.ssi_signo == SIGUSR2) {
          reaper_->signalRanks(received.ssi_signo);
        } else if (received.ssi_signo != SIGPIPE) {
          return received;
        }
      }
      relayOutput();
      if (ready[0].revents != 0) note(reaper_->takeEvent());
    }
    return std::nullopt;
  }

  void relayOutput() {
    std::array<char, 4096> text{};
    while (relayed_.get() >= 0) {
      const ssize_t count = read(relayed_.get(), text.data(), text.size());
      if (count < 0) return;
      if (count == 0) relayed_ = Descriptor();
      writeOutput({text.data(), static_cast<size_t>(count)});
    }
  }

  void note(const std::optional<Reaper::Event>& event) {
    if (!event) {
      say("the ranks' parent process was killed, and they with it");
      left_ = 0;
      if (status_ == 0) status_ = kSignalled + SIGKILL;
      return;
    }
    if (event->startError != 0) failToStart(job_.command, event->startError);
    --left_;
    const int state = event->waitStatus;
    if (status_ != 0 || state == 0) return;
    const bool signalled = WIFSIGNALED(state);
    status_ = signalled ? kSignalled + WTERMSIG(state) : WEXITSTATUS(state);
    if (signalled) {
      say(fmt::format("rank {} was ended by signal {} ({})", event->rank, WTERMSIG(state),
                      sigdescr_np(WTERMSIG(state)) != nullptr ? sigdescr_np(WTERMSIG(state)) : "real-time"));
    } else if (job_.processes.size() > 1) {
      say(fmt::format("rank {} exited with status {}", event->rank, status_));
    }
  }

  const Job& job_;
  int left_;
  int status_ = 0;
  Descriptor signals_;
  Descriptor relayed_;
  std::optional<Reaper> reaper_;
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
    return Supervisor(job).run();
  } catch (const StartFailure& error) {
    say(error.what());
    return kCannotRun;
  }
}

std::optional<std::string> ask(const Command& command, const std::string& input, int seconds) {
  // Files, not pipes, because a daemon that the helper starts may keep them open.
  const Streams streams{memfd_create("input", MFD_CLOEXEC), memfd_create("output", MFD_CLOEXEC)};
  Command limited{"timeout", std::to_string(seconds)};
  limited.insert(limited.end(), command.begin(), command.end());
  int state = 1;
  if (pwrite(streams.input, input.data(), input.size(), 0) >= 0) waitpid(start(limited, {}, streams), &state, 0);
  std::string output(1 << 16, '\0');
  output.resize(std::max<ssize_t>(0, pread(streams.output, output.data(), output.size(), 0)));
  close(streams.input);
  close(streams.output);
  return state == 0 ? std::optional(output) : std::nullopt;
}

int execute(const Command& command) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](const auto& word) { return const_cast<char*>(word.c_str()); });
  execvp(arguments.front(), arguments.data());
  return errno;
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
