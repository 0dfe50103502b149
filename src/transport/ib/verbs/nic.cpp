#include "transport/ib/verbs/nic.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>

#include "base/file.hpp"

namespace weft::detail::ib {

namespace {

struct OpenNics {
  std::mutex mutex;
  std::map<std::string, SharedWhileUsed<Nic>> byName;
};

template <class Visit>
void forEachDevice(Visit visit) {
  if (!verbs().problem.empty()) return;
  int count = 0;
  // Null on a host without the kernel's driver.
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(verbs().ibv_get_device_list(&count),
                                                                  verbs().ibv_free_device_list);
  for (int index = 0; list && index < count; ++index) visit(*list.get()[index]);
}

namespace fs = std::filesystem;

int numaNodeOf(const fs::path& device) {
  int node = -1;
  std::ifstream(device / "numa_node") >> node;
  return node;
}

/// A device's real path lists the bridges above it, so two are as near as their paths are alike.
std::pair<ptrdiff_t, bool> nearness(const fs::path& nic, const fs::path& gpu) {
  std::error_code missing;
  const fs::path first = fs::canonical(nic, missing);
  const fs::path second = fs::canonical(gpu, missing);
  const auto parting = std::mismatch(first.begin(), first.end(), second.begin(), second.end());
  return {std::distance(first.begin(), parting.first), numaNodeOf(nic) == numaNodeOf(gpu)};
}

}  // namespace

std::vector<NicEntry> listNics() {
  std::vector<NicEntry> nics;
  forEachDevice([&](const ibv_device& device) { nics.push_back({device.name, device.ibdev_path}); });
  std::ranges::sort(nics, [](const auto& a, const auto& b) { return strverscmp(a.name.c_str(), b.name.c_str()) < 0; });
  return nics;
}

std::shared_ptr<Nic> Nic::open(const std::string& name) {
  auto& nics = perProcess<OpenNics>();
  const std::scoped_lock lock(nics.mutex);
  return nics.byName[name].get([&] { return std::make_shared<Nic>(name); });
}

Nic::Nic(const std::string& name) : name_(printable(name)) {
  if (!verbs().problem.empty()) throwInvalid("{} cannot be used: {}", name_, verbs().problem);
  forEachDevice([&](ibv_device& device) {
    if (name != device.name) return;
    const ReservedStandardDescriptors reserved;
    context_ = own(verbs().ibv_open_device(&device), verbs().ibv_close_device,
                   "be opened (a container needs /dev/infiniband)");
  });
  if (!context_) throwInvalid("this host has no NIC \"{}\"; see WEFT_HCA_DEVICES, and `ibv_devices`", name_);
  events_.emplace(*context_, name_);
  check(verbs().ibv_query_device(context(), &limits_), "tell its limits");
  domain_ = own(verbs().ibv_alloc_pd(context()), verbs().ibv_dealloc_pd, "make a protection domain");
}

std::vector<size_t> orderByNearness(const std::vector<fs::path>& nics, const fs::path& gpu, size_t turn) {
  std::vector<std::pair<ptrdiff_t, bool>> scores;
  scores.reserve(nics.size());
  for (const fs::path& nic : nics) scores.push_back(nearness(nic, gpu));
  const auto scoreOf = [&](size_t index) { return scores[index]; };

  std::vector<size_t> order(nics.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t index) { return std::pair(scores[index], ~index); });
  if (order.empty()) return order;
  const auto nearest = std::ranges::equal_range(order, scoreOf(order.front()), std::greater(), scoreOf);
  std::ranges::rotate(nearest, nearest.begin() + static_cast<ptrdiff_t>(turn % nearest.size()));
  return order;
}

}  // namespace weft::detail::ib
