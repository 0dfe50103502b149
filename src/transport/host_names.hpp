#pragma once

#include <string>
#include <vector>

namespace weft::detail {

/// The NICs that `IB0`, `IB1` and so on stand for: those of `WEFT_HCA_DEVICES`, else the entries of `folder`.
std::vector<std::string> ibDeviceNames(const std::string& folder = "/sys/class/infiniband");

}  // namespace weft::detail
