#include "transport/ib/verbs/nic.hpp"

#include <algorithm>
#include <cstring>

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
    folder_ = std::filesystem::path(device.ibdev_path) / "device";
    const ReservedStandardDescriptors reserved;
    context_ = own(verbs().ibv_open_device(&device), verbs().ibv_close_device,
                   "be opened (a container needs /dev/infiniband)");
  });
  if (!context_) throwInvalid("this host has no NIC \"{}\"; see WEFT_HCA_DEVICES, and `ibv_devices`", name_);
  events_.emplace(*context_, name_);
  check(verbs().ibv_query_device(context(), &limits_), "tell its limits");
  domain_ = own(verbs().ibv_alloc_pd(context()), verbs().ibv_dealloc_pd, "make a protection domain");
}

bool Nic::hasOnDemandPaging() const {
  constexpr uint32_t kNeeded = IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
  // The inline ibv_query_device_ex would link to libibverbs.
  const verbs_context* extended = verbs_get_ctx_op(context(), query_device_ex);
  ibv_device_attr_ex attributes{};
  if (extended == nullptr || extended->query_device_ex(context(), nullptr, &attributes, sizeof attributes) != 0)
    return false;
  return (attributes.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0 &&
         (attributes.odp_caps.per_transport_caps.rc_odp_caps & kNeeded) == kNeeded;
}

}  // namespace weft::detail::ib
