#pragma once

// The names of this host and of its InfiniBand NICs.

#include <string>
#include <weft/device_type.hpp>
#include <weft/transport.hpp>

namespace weft {

/// The host's name up to the first `delim`, cut to fit a C string of `maxlen` bytes.
WEFT_API std::string getHostName(int maxlen, char delim);

/// The NICs are those that `WEFT_HCA_DEVICES` lists, in its order, else all of the host's in the order of their names.
WEFT_API int getIBDeviceCount();
/// The name of the n-th NIC, for `Transport::IBn`.
WEFT_API std::string getIBDeviceName(Transport transport);
WEFT_API Transport getIBTransportByDeviceName(const std::string& name);
/// Of the NICs with an active port, that with the fewest PCI bridges on the way to `device`. `Auto` takes it too.
WEFT_API Transport getIBTransportNearest(Device device);

}  // namespace weft
