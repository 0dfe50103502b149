#pragma once

#include <string>
#include <vector>

namespace weft::detail {

/// The NICs that `IB0`, `IB1` and so on stand for: those of `WEFT_HCA_DEVICES`, else all that libibverbs finds and
/// `NCCL_IB_HCA` allows.
std::vector<std::string> ibDeviceNames();
/// Throws if there are fewer.
std::string ibDeviceName(size_t index);
/// Completes a sentence with what there is, and what to do if that is nothing.
std::string describeIbDevices();

}  // namespace weft::detail
