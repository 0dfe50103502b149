#pragma once

// The program's files of kernels that include Weft's device headers.

#include <map>
#include <weft/device/kernel_file.hpp>

namespace weft::detail {

/// Those that are loaded now, by a number that is never used twice.
std::map<uint64_t, KernelFile> listKernelFiles();

/// Loads all their kernels, so that no first launch has to. That would hold up the copies that a running kernel may be
/// waiting for.
void loadKernelFiles(int gpu);

}  // namespace weft::detail
