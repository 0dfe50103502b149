#include <array>
#include <ostream>
#include <weft/transport.hpp>

std::ostream& weft::operator<<(std::ostream& out, Transport transport) {
  constexpr std::array kNames{"Unknown", "CudaIpc", "IB0", "IB1",      "IB2",          "IB3",  "IB4",
                              "IB5",     "IB6",     "IB7", "Ethernet", "SharedMemory", "Auto", "NumTransports"};
  const auto index = static_cast<size_t>(transport);
  return out << (index < kNames.size() ? kNames[index] : "Unknown");
}
