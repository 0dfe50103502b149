#pragma once

#include <filesystem>
#include <vector>

namespace weft::detail::ib {

/// The indices of `nics`, from the nearest to `gpu` to the farthest. All are folders of PCI devices in sysfs; one that
/// does not exist is far from everything. `turn` picks among the equally near, so that neighbouring GPUs differ.
std::vector<size_t> orderByNearness(const std::vector<std::filesystem::path>& nics, const std::filesystem::path& gpu,
                                    size_t turn);

}  // namespace weft::detail::ib
