#include "transport/ib/nic_report.hpp"

#include "base/settings.hpp"
#include "transport/ib/verbs/registration.hpp"

namespace weft::detail::ib {

namespace {

NicReport reportOf(const NicUser& user, const Port& port) {
  return {.name = port.nic->name(),
          .gigabits = port.gigabits,
          .linkLayer = port.linkLayer(),
          .distance = user.distanceTo(port)};
}

void explainGpuDirect(NicReport& report, const NicUser& user, const Port& port,
                      const std::function<bool(const Port&)>& reachesItsMemory) {
  constexpr const char* kStaged = " A team's messages pass through host memory, since";
  if (port.options.gpuDirect == GpuDirect::Off) {
    report.why += text("{} WEFT_IB_GPU_DIRECT is off.", kStaged);
    report.advice = "Unset WEFT_IB_GPU_DIRECT.";
  } else if (user.isFarFrom(port)) {
    const std::string variable = settings::kIbGpuDirectLevel.variable();
    report.why += text("{} the NIC is further from the GPU than {} allows.", kStaged, variable);
    report.advice = text(
        "Put a NIC under the GPU's PCI switch. Where a virtual machine hides the switches, or the host bridge is fast, "
        "set {}=SYS.",
        variable);
  } else if (!reachesItsMemory(port)) {
    report.why += text("{} the NIC cannot register the GPU's memory.", kStaged);
    report.advice =
        "Use NVIDIA's open kernel modules, which have dma-buf, or load the driver's peer memory module, such as "
        "nvidia-peermem.";
  } else {
    report.usesGpuDirect = true;
  }
}

void explainLoss(NicReport& report, const NicUser& user, const Port& port, const Port& chosen) {
  const std::string& winner = chosen.nic->name();
  if (port.address.isEthernet != chosen.address.isEthernet) {
    report.why =
        text("It uses {}, and this host has at least as much bandwidth on {}.", port.linkLayer(), chosen.linkLayer());
    if (user.worthOf(port) > user.worthOf(chosen)) {
      report.advice = text("It is faster than {}. To use it, list only NICs on {} in WEFT_HCA_DEVICES, on all hosts.",
                           winner, port.linkLayer());
    }
  } else if (port.gigabits < chosen.gigabits) {
    report.why = text("It is slower than {}.", winner);
  } else if (port.gigabits > chosen.gigabits || user.distanceTo(port) != user.distanceTo(chosen)) {
    report.why = text("It is further from the GPU than {}.", winner);
  } else {
    report.why = text("It is no faster and no nearer than {}.", winner);
  }
}

/// For a NIC that the choice did not get to see. `chosen` may be null.
NicReport explainAbsence(const std::string& name, bool isAllowed, const NicUser& user, const Port* chosen) {
  NicReport report{.name = printable(name)};
  const char* variable = settings::kIbDisable.flag()              ? "WEFT_IB_DISABLE or NCCL_IB_DISABLE"
                         : settings::kHcaDevices.string().empty() ? "NCCL_IB_HCA"
                                                                  : "WEFT_HCA_DEVICES";
  IbConfig config;
  if (!isAllowed) config.port = 1;  // Else NCCL_IB_HCA would hide its ports too.
  try {
    const Port port = Port::open(0, name, Options(config));
    report = reportOf(user, port);
    if (chosen == nullptr || user.worthOf(port) > user.worthOf(*chosen)) {
      report.advice = text("It would be faster than {}. To use it, change {}.",
                           chosen != nullptr ? chosen->nic->name() : "TCP", variable);
    }
  } catch (const BaseError& error) {
    report.why = text("It cannot be used: {}.", error.what());
  }
  if (!isAllowed) report.why = text("{} leaves it out.", variable);
  return report;
}

}  // namespace

bool reachesGpu(const Port& port, Device gpu) {
  const std::shared_ptr<void> cell = allocateDeviceCell(gpu);
  return Slab::around(cell.get(), false)->keyFor(port, static_cast<char*>(cell.get())).reach == MemoryKey::Reach::Whole;
}

std::vector<NicReport> explainNicChoice(const NicUser& user, const std::function<bool(const Port&)>& reachesItsMemory) {
  const Options options({});
  const std::vector<std::string> allowed =
      settings::kIbDisable.flag() ? std::vector<std::string>() : rdmaTransport().nicNames();
  std::vector<Port> ranked;
  try {
    if (!allowed.empty()) ranked = rankPorts(user, options);
  } catch (const BaseError&) {
    ranked.clear();  // Each NIC's own error follows.
  }

  std::vector<NicReport> reports;
  const auto isReported = [&](const std::string& name) {
    return std::ranges::count(reports, printable(name), &NicReport::name) > 0;
  };
  for (const Port& port : ranked.empty() ? ranked : withStripes(ranked.front(), ranked)) {
    NicReport& report = reports.emplace_back(reportOf(user, port));
    report.isChosen = true;
    report.why = reports.size() > 1   ? text("It shares large transfers with {}.", reports.front().name)
                 : ranked.size() == 1 ? "It is the only NIC that can be used."
                                      : text("It is the best mix of fast and near on {}.", port.linkLayer());
    if (!user.gpu.empty()) explainGpuDirect(report, user, port, reachesItsMemory);
  }
  for (const Port& port : ranked) {
    if (!isReported(port.nic->name()))
      explainLoss(reports.emplace_back(reportOf(user, port)), user, port, ranked.front());
  }
  std::vector<std::string> names = allowed;
  for (const NicEntry& entry : listNics()) names.push_back(entry.name);
  for (const std::string& name : names) {
    if (isReported(name)) continue;
    reports.push_back(
        explainAbsence(name, std::ranges::count(allowed, name) > 0, user, ranked.empty() ? nullptr : &ranked.front()));
  }
  return reports;
}

}  // namespace weft::detail::ib
