#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <weft/numa.hpp>

#include "base/errors.hpp"
#include "base/log.hpp"
#include "platform/device.hpp"

namespace weft {

namespace {

/// The node's cores as a bit mask, from its lowest word. Sysfs lists the highest first.
std::vector<uint32_t> coresOf(int node) {
  const std::string path = detail::text("/sys/devices/system/node/node{}/cpumap", node);
  std::ifstream file(path);
  if (!file) detail::throwInvalid("this host has no NUMA node {}: {} cannot be read", node, path);
  std::vector<uint32_t> mask;
  for (uint32_t word = 0; file >> std::hex >> word; file.ignore()) mask.push_back(word);
  std::ranges::reverse(mask);
  return mask;
}

void bindMemory(int node) {
  constexpr size_t kWordBits = 64;
  std::vector<uint64_t> mask(node / kWordBits + 1);
  mask.back() = uint64_t{1} << (node % kWordBits);
  // The kernel reads one bit fewer than it is told.
  if (syscall(SYS_set_mempolicy, MPOL_BIND, mask.data(), mask.size() * kWordBits + 1) == 0) return;
  // Containers often forbid the call. Pages then still come from the node that first touches them.
  const std::string reason = detail::describeErrno(errno);
  detail::log(detail::LogLevel::Info, detail::text("memory is not bound to NUMA node {}: {}", node, reason));
}

}  // namespace

int getDeviceNumaNode(int deviceId) {
  detail::Gpu& gpu = detail::requireGpu();
  const std::string address = gpu.properties(detail::resolve({DeviceType::GPU, deviceId}).id).pciAddress;
  std::ifstream file(detail::text("/sys/bus/pci/devices/{}/numa_node", address));
  int node = 0;
  return file >> node ? node : -1;
}

void numaBind(int node) {
  if (node == -1) return;
  detail::configureLog();
  const std::vector<uint32_t> cores = coresOf(node);
  if (syscall(SYS_sched_setaffinity, 0, cores.size() * sizeof(uint32_t), cores.data()) != 0) {
    const int code = errno;
    throw SysError(detail::text("could not move to NUMA node {}, which may have no core for this process", node), code);
  }
  bindMemory(node);
}

}  // namespace weft
