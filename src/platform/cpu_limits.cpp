#include "platform/cpu_limits.hpp"

#include <sched.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "base/serialization.hpp"
#include "base/text.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

namespace fs = std::filesystem;

bool listsCpu(const std::string& controllers) { return ("," + controllers + ",").find(",cpu,") != std::string::npos; }

/// This process's cgroup in the hierarchy of that version which may limit its processor time.
fs::path ownGroup(const fs::path& root, bool isVersion2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, group);) {
    if (isVersion2 ? id == "0" : listsCpu(controllers)) return group;
  }
  return {};
}

void addQuota(std::vector<CpuQuota>& quotas, const fs::path& folder, bool isVersion2) {
  double time = 0;  // Without a limit the file says `max` or -1.
  double period = 0;
  if (isVersion2) {
    std::ifstream(folder / "cpu.max") >> time >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> time;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  // A container has its own paths for the groups, but the same inodes.
  struct stat status{};
  if (time <= 0 || period <= 0 || stat(folder.c_str(), &status) != 0) return;
  const uint64_t group = hashOf(text("{} {}", status.st_dev, status.st_ino));
  if (std::ranges::count(quotas, group, &CpuQuota::group) == 0) quotas.push_back({group, time / period});
}

}  // namespace

std::vector<CpuQuota> readCpuQuotas(const fs::path& root) {
  std::vector<CpuQuota> quotas;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const size_t separator = line.find(" - cgroup");
    if (separator == std::string::npos) continue;
    std::string skipped;
    std::string mountedGroup;
    std::string mountPoint;
    std::string type;
    std::string options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> mountedGroup >> mountPoint;
    std::istringstream(line.substr(separator)) >> skipped >> type >> skipped >> options;
    const bool isVersion2 = type == "cgroup2";
    if (!isVersion2 && !listsCpu(options)) continue;

    const fs::path below = ownGroup(root, isVersion2).lexically_relative(mountedGroup);
    if (below.empty() || *below.begin() == "..") continue;  // This mount shows other groups.
    fs::path folder = root / fs::path(mountPoint).relative_path();
    addQuota(quotas, folder, isVersion2);
    for (const fs::path& name : below) addQuota(quotas, folder /= name, isVersion2);
  }
  std::ranges::sort(quotas, {}, &CpuQuota::cores);
  return quotas;
}

CpuLimits CpuLimits::read() {
  CpuLimits limits;
  limits.machine = kernelHash();
  // The system refuses a mask that is shorter than its own. Cores beyond ours wrap round.
  std::array<cpu_set_t, 8> mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) limits.allowed.set();
  for (size_t core = 0; core < mask.size() * CPU_SETSIZE; ++core) {
    if (CPU_ISSET_S(core, sizeof mask, mask.data())) limits.allowed.set(core % limits.allowed.size());
  }
  const std::vector<CpuQuota> quotas = readCpuQuotas();
  std::copy_n(quotas.begin(), std::min(quotas.size(), limits.quotas.size()), limits.quotas.begin());
  return limits;
}

double shareOfCores(const CpuLimits& own, std::span<const CpuLimits> all) {
  const auto countSharers = [&](auto shares) {
    return static_cast<double>(
        std::ranges::count_if(all, [&](const CpuLimits& each) { return each.machine == own.machine && shares(each); }));
  };
  double cores = 0;
  for (size_t core = 0; core < own.allowed.size(); ++core) {
    if (own.allowed[core]) cores += 1 / countSharers([&](const CpuLimits& each) { return each.allowed[core]; });
  }
  for (const CpuQuota& quota : own.quotas) {
    if (quota.group == 0) continue;
    const auto isInGroup = [&](const CpuLimits& each) {
      return std::ranges::count(each.quotas, quota.group, &CpuQuota::group) > 0;
    };
    cores = std::min(cores, quota.cores / countSharers(isInGroup));
  }
  return cores;
}

}  // namespace weft::detail
