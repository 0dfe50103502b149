#include "cli/doctor/job.hpp"

#include <fmt/format.h>

#include "cli/doctor/trial.hpp"

namespace weft::cli::checkup {

namespace {

void judgeCores(const Company& company, const Limits& limits, Record& record) {
  const std::vector<Limits::Cores> allowed = company.gather(limits.allowedCores);
  Limits::Cores ofHost;
  for (const int rank : company.neighbours()) ofHost |= allowed[rank];
  const double cores = std::min<double>(ofHost.count(), limits.coreQuota.value_or(ofHost.count()));
  const size_t ranks = company.neighbours().size();
  if (ranks == 1 || static_cast<double>(ranks) <= cores) return;
  record.addNote(
      "limits",
      fmt::format("{} ranks on a host share {:g} core{}, so they take turns", ranks, cores, cores == 1 ? "" : "s"),
      "start fewer ranks on a host, or give them more cores");
}

void adviseOnCrossMemoryAttach(const Host& host, Record& record) {
  const std::string what = "large messages between CPU ranks of a host take two copies, without cross-memory attach";
  if (host.settings.given.contains("WEFT_CROSS_MEMORY_ATTACH")) {
    record.addNote("limits", what, "see WEFT_CROSS_MEMORY_ATTACH");
  } else if (host.limits.ptraceScope.value_or(0) > 0) {
    record.addNote("limits", what,
                   "run `sysctl kernel.yama.ptrace_scope=0`, if the host's users trust each of their own processes "
                   "with the others");
  } else {
    record.addNote("limits", what,
                   "run the ranks as one user in one PID namespace, and give Docker `--cap-add SYS_PTRACE`");
  }
}

/// The GPU that `Team::fromEnvironment` would give this rank; empty unless all ranks have one.
std::optional<Device> chooseGpu(const Company& company, const Host& host, bool isUsersJob, Record& record) {
  const std::vector<detail::Inventory::GpuItem>& gpus = host.inventory.gpus;
  const int withGpu = company.count(!gpus.empty());
  if (gpus.empty() && withGpu > 0) {
    record.addProblem("gpu", "other ranks have a GPU, but " + host.inventory.whyNoGpu, "give each rank a GPU, or none");
  }
  if (withGpu < company.size()) return std::nullopt;

  const size_t index =
      (std::ranges::find(company.neighbours(), company.rank()) - company.neighbours().begin()) % gpus.size();
  const size_t id = std::hash<std::string>()(gpus[index].uuid);
  if (std::ranges::count(company.gather(id), id) > 1 && !gpus[index].hasMps && isUsersJob) {
    record.addProblem("gpu", "ranks share a GPU without MPS, so they take turns and each call takes milliseconds",
                      "start one rank for each GPU, or run `nvidia-cuda-mps-control -d` first");
  }
  return Device(DeviceType::GPU, static_cast<int>(index));
}

}  // namespace

void examineJob(const Company& company, const Host& host, std::chrono::milliseconds limit, bool isUsersJob,
                Record& record) {
  if (isUsersJob) judgeCores(company, host.limits, record);
  // A team would only fail with the same error.
  if (company.count(!host.settings.errors.empty()) > 0) return;

  Trial onCpu(company, {DeviceType::CPU, limit}, record);
  onCpu.run();
  if (onCpu.lackedCrossMemoryAttach()) adviseOnCrossMemoryAttach(host, record);
  if (const std::optional<Device> gpu = chooseGpu(company, host, isUsersJob, record))
    Trial(company, {*gpu, limit}, record).run();
}

}  // namespace weft::cli::checkup
