// The public names of transports, of this host and of its NICs.

#include <unistd.h>

#include <array>
#include <ostream>
#include <weft/utils.hpp>

#include "platform/device.hpp"
#include "transport/rdma.hpp"

namespace weft {

using detail::rdmaTransport;
using detail::throwInvalid;

std::ostream& operator<<(std::ostream& out, Transport transport) {
  constexpr std::array kNames{"Unknown", "CudaIpc", "IB0", "IB1",      "IB2",          "IB3",  "IB4",
                              "IB5",     "IB6",     "IB7", "Ethernet", "SharedMemory", "Auto", "NumTransports"};
  constexpr decltype(kNames) kMscclppNames{"UNK", "IPC", "IB0", "IB1", "IB2", "IB3",  "IB4",
                                           "IB5", "IB6", "IB7", "ETH", "SHM", "AUTO", "NUM"};
  const auto& names = detail::usesMscclppTexts() ? kMscclppNames : kNames;
  const auto index = static_cast<size_t>(transport);
  return out << names[index < names.size() ? index : 0];
}

std::string detail::RdmaTransport::nicName(size_t index) const {
  const std::vector<std::string> names = nicNames();
  if (index >= names.size()) throwInvalid("there is no InfiniBand NIC for IB{}: {}", index, describeNics());
  return names[index];
}

std::string getHostName(int maxlen, char delim) {
  if (maxlen < 1) throwInvalid("a host's name needs room for at least 1 byte, not {}", maxlen);
  std::array<char, 256> whole{};
  detail::checkSystem(gethostname(whole.data(), whole.size() - 1), "read this host's name");
  const std::string name = whole.data();
  return name.substr(0, std::min<size_t>(name.find(delim), maxlen - 1));
}

int getIBDeviceCount() { return static_cast<int>(rdmaTransport().nicNames().size()); }

std::string getIBDeviceName(Transport transport) {
  if (!detail::isRdma(transport)) throwInvalid("{} is not an InfiniBand transport", detail::printed(transport));
  return rdmaTransport().nicName(static_cast<int>(transport) - static_cast<int>(Transport::IB0));
}

Transport getIBTransportNearest(Device device) {
  const uint32_t index = rdmaTransport().nearestNic(detail::resolve(device), {});
  return getIBTransportByDeviceName(rdmaTransport().nicName(index));
}

Transport getIBTransportByDeviceName(const std::string& name) {
  const std::vector<std::string> names = rdmaTransport().nicNames();
  const size_t index = std::ranges::find(names, name) - names.begin();
  if (index == names.size()) {
    throwInvalid("there is no InfiniBand NIC \"{}\": {}", detail::printable(name), rdmaTransport().describeNics());
  }
  if (index >= AllIBTransports.count()) {
    throwInvalid("{} is NIC {}, but the transports end at IB7; list it earlier in WEFT_HCA_DEVICES",
                 detail::printable(name), index);
  }
  return detail::transportOfNic(index);
}

}  // namespace weft
