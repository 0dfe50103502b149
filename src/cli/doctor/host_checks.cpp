#include "cli/doctor/host_checks.hpp"

#include <fmt/format.h>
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
  limits.coreQuota = detail::findCoreQuota();
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/devices/system/node", missing)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("node")) limits.numaCores[std::stoi(name.substr(4))] = firstLineOf(entry.path() / "cpulist");
  }
  return limits;
}

namespace {

using detail::Inventory;

Json nodeOrNull(int node) { return node < 0 ? Json() : Json(node); }

bool hasWorkingNic(const Inventory& inventory) {
  return std::ranges::any_of(inventory.nics, [](const Inventory::NicItem& nic) { return !nic.port.empty(); });
}

void checkSettings(const detail::SettingsReview& settings, Record& record) {
  for (const std::string& error : settings.errors) record.addProblem("settings", error, "correct or unset it");
  // Never with its value, which may be a secret under a misspelt name.
  for (const auto& [variable, meant] : settings.unknown) {
    const std::string what = fmt::format("{} is set, but is none of Weft's settings", variable);
    if (meant.empty()) {
      record.addNote("settings", what, "");
    } else {
      record.addProblem("settings", what, "rename it to " + meant);
    }
  }
  for (const auto& [variable, reason] : settings.ignored) {
    record.addNote("settings", fmt::format("{} is set, but has no effect: {}", variable, reason), "");
  }
  for (const std::string& what : settings.unreadable) record.addProblem("settings", what, "correct or remove it");
}

void checkGpus(const Inventory& inventory, Record& record) {
  std::error_code missing;
  const bool hasHardware = std::filesystem::exists("/dev/nvidiactl", missing);
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool areHidden = visible != nullptr && (*visible == '\0' || *visible == '-');
  if (inventory.gpus.empty() && hasHardware && !areHidden) {
    record.addProblem("gpu", "the host has NVIDIA's driver, but " + inventory.whyNoGpu,
                      "check nvidia-smi and CUDA_VISIBLE_DEVICES, and build Weft with a CUDA toolkit; to use the CPU "
                      "alone, set CUDA_VISIBLE_DEVICES to nothing");
  }
}

void checkNics(const Host& host, Record& record) {
  const Inventory& inventory = host.inventory;
  const auto isGiven = [&](const char* variable) { return host.settings.given.contains(variable); };
  const bool areNamed = isGiven("WEFT_HCA_DEVICES") || isGiven("MSCCLPP_HCA_DEVICES");
  constexpr const char* kFix =
      "name the NICs that work in WEFT_HCA_DEVICES, or fall back on TCP with WEFT_IB_DISABLE=1";
  for (const Inventory::NicItem& nic : inventory.nics) {
    if (nic.error.empty()) continue;
    // Many hosts have a spare NIC without a cable.
    if (areNamed || !hasWorkingNic(inventory)) {
      record.addProblem("nic", nic.error, kFix);
    } else {
      record.addNote("nic", nic.error, "");
    }
  }

  std::error_code missing;
  const bool kernelHasNics = !std::filesystem::is_empty("/sys/class/infiniband", missing) && !missing;
  if (inventory.nics.empty() && kernelHasNics && host.settings.errors.empty()) {
    record.addNote("nic", "the kernel has InfiniBand NICs, but " + inventory.whyNoNic,
                   "to use them, install rdma-core with the NIC's provider, and give a container /dev/infiniband");
  }
}

void checkLimits(const Host& host, int ranks, Record& record) {
  constexpr uint64_t kLeastLockedBytes = 1 << 30;
  const Limits& limits = host.limits;
  // An all-to-all opens a link and a socket or more to each peer.
  if (const uint64_t needed = std::max(1024, 4 * ranks); limits.openFiles.value_or(needed) < needed) {
    record.addProblem(
        "limits", fmt::format("a process may open only {} files", *limits.openFiles),
        fmt::format("raise the hard limit to {} or more: `ulimit -n`, or for Docker `--ulimit nofile`", needed));
  }
  if (hasWorkingNic(host.inventory) && limits.lockedBytes.value_or(kLeastLockedBytes) < kLeastLockedBytes) {
    record.addProblem("limits",
                      fmt::format("a process may lock only {} KiB, and a NIC locks all the memory that it uses",
                                  *limits.lockedBytes >> 10U),
                      "run `ulimit -l unlimited`, or give Docker `--ulimit memlock=-1`");
  }
}

}  // namespace

void Host::check(int ranks, Record& record) const {
  checkSettings(settings, record);
  checkGpus(inventory, record);
  checkNics(*this, record);
  checkLimits(*this, ranks, record);
}

Json Host::toJson() const {
  Json gpus = Json::array();
  for (const Inventory::GpuItem& gpu : inventory.gpus) {
    gpus.push_back({{"name", gpu.name},
                    {"pci", gpu.pciAddress},
                    {"numa_node", nodeOrNull(gpu.numaNode)},
                    {"mps", orNull(gpu.hasMps)},
                    {"nearest_nic", orNull(gpu.nearestNic)},
                    {"peer_access", gpu.peers}});
  }
  Json nics = Json::array();
  for (const Inventory::NicItem& nic : inventory.nics) {
    nics.push_back({{"name", nic.name},
                    {"numa_node", nodeOrNull(nic.numaNode)},
                    {"allowed", nic.isAllowed},
                    {"port", orNull(nic.port)},
                    {"error", orNull(nic.error)}});
  }
  Json interfaces = Json::array();
  Json addresses = Json::object();
  for (const Inventory::InterfaceItem& each : inventory.interfaces) {
    interfaces.push_back({{"name", each.name}, {"up", each.isUp}, {"chosen", each.isChosen}});
    addresses[each.name] = each.addresses;
  }
  Json nodes = Json::array();
  for (const auto& [node, cores] : limits.numaCores) nodes.push_back({{"node", node}, {"cores", cores}});
  // These say where a rank is, not how it is set up.
  std::map<std::string, std::string> shared = settings.given;
  std::erase_if(shared, [](const auto& each) { return each.first == "WEFT_RANK" || each.first.ends_with("_HOSTID"); });

  return {{"name", inventory.host},
          {"addresses", addresses},
          {"gpus", gpus},
          {"why_no_gpu", orNull(inventory.whyNoGpu)},
          {"nics", nics},
          {"why_no_nic", orNull(inventory.whyNoNic)},
          {"interfaces", interfaces},
          {"numa_nodes", nodes},
          {"limits",
           {{"open_files", orNull(limits.openFiles)},
            {"locked_bytes", orNull(limits.lockedBytes)},
            {"ptrace_scope", orNull(limits.ptraceScope)},
            {"cores", limits.hostCores},
            {"allowed_cores", limits.allowedCores.count()},
            {"core_quota", orNull(limits.coreQuota)}}},
          {"settings", shared}};
}

}  // namespace weft::cli::checkup
