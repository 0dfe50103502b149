#include "cli/doctor/limits.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

namespace weft::cli::checkup {

namespace {

std::string firstLineOf(const std::filesystem::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

/// The rest of the first line that starts with `key`.
std::string valueIn(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return "";
}

std::optional<uint64_t> unlessInfinite(rlim_t limit) {
  return limit == RLIM_INFINITY ? std::nullopt : std::optional<uint64_t>(limit);
}

bool mayLockAnyMemory() {
  const uint64_t capabilities = std::strtoull(valueIn("/proc/self/status", "CapEff:").c_str(), nullptr, 16);
  // Those of a user namespace do not count, and only the first namespace maps all users.
  return (capabilities >> CAP_IPC_LOCK & 1U) != 0 && firstLineOf("/proc/self/uid_map").ends_with(" 4294967295");
}

/// The tightest of its group and those above it.
std::optional<double> readCoreQuota() {
  std::optional<double> tightest;
  for (std::filesystem::path group = valueIn("/proc/self/cgroup", "0::/");; group = group.parent_path()) {
    double quota = 0;
    double period = 0;
    if (std::ifstream("/sys/fs/cgroup" / group / "cpu.max") >> quota >> period) {
      tightest = std::min(tightest.value_or(quota / period), quota / period);
    }
    if (!group.has_relative_path()) return tightest;
  }
}

Limits::Cores readAllowedCores() {
  Limits::Cores cores;
  std::array<cpu_set_t, cores.size() / CPU_SETSIZE> mask{};
  sched_getaffinity(0, sizeof mask, mask.data());
  for (size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET_S(core, sizeof mask, mask.data());
  return cores;
}

}  // namespace

Limits Limits::read() {
  Limits limits;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limits.openFiles = unlessInfinite(limit.rlim_max);
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (!mayLockAnyMemory()) limits.lockedBytes = unlessInfinite(limit.rlim_cur);
  if (int scope = 0; std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope) limits.ptraceScope = scope;
  limits.allowedCores = readAllowedCores();
  limits.hostCores = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  limits.coreQuota = readCoreQuota();
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/devices/system/node", missing)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("node")) limits.numaCores[std::stoi(name.substr(4))] = firstLineOf(entry.path() / "cpulist");
  }
  return limits;
}

}  // namespace weft::cli::checkup
