#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace weft::cli {

using Command = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

/// Plus the signal's number, the status of a job that a signal has ended.
inline constexpr int kSignalled = 128;

struct Job {
  Command command;
  /// One entry for each process: what it gets on top of this process's environment.
  std::vector<Variables> processes;
  /// Runs before processes that are still alive are ended.
  std::function<void()> beforeEnding;
  /// A process that fails does not end the others.
  bool keepsGoing = false;
  /// This process writes their output, and throws if it cannot. For programs that would lose it in silence.
  bool relaysOutput = false;
};

/// `count` ranks that `Team::fromEnvironment` joins up.
Job ranksOf(Command command, int count);

/// Blocks termination signals until `run` handles them, in this thread and in those that it starts.
void holdSignals();

/// Runs the job and returns its status: that of the first process to fail, or a signal's. The processes
/// write to this one's output, and the first reads its input. They get its SIGUSR1 and SIGUSR2. When it returns, or
/// this process is killed, none of their descendants is left.
int run(const Job& job);

/// Runs a helper on `input`, for at most `seconds`. Returns its output, or nothing if it failed.
std::optional<std::string> ask(const Command& command, const std::string& input = "", int seconds = 30);

/// Replaces this process, as `execvp` does. Returns the `errno` if that fails.
int execute(const Command& command);

bool isInstalled(const std::string& program);
/// The path of the running program.
std::string ownPath();

}  // namespace weft::cli
