#include "platform/kernel_files.hpp"

#include "base/per_process.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

namespace {

struct KernelFiles {
  std::mutex& mutex = forkSafeMutex<KernelFiles>();
  std::map<const KernelFile*, uint64_t> numbers;
  uint64_t count = 0;
};

/// A forked child has the same files. Never destroyed, since they end in any order.
KernelFiles& kernelFiles() {
  static auto& files = *new KernelFiles;
  return files;
}

}  // namespace

void addKernelFile(const KernelFile* file) {
  const std::scoped_lock lock(kernelFiles().mutex);
  kernelFiles().numbers[file] = ++kernelFiles().count;
}

void removeKernelFile(const KernelFile* file) {
  const std::scoped_lock lock(kernelFiles().mutex);
  kernelFiles().numbers.erase(file);
}

std::map<uint64_t, KernelFile> listKernelFiles() {
  const std::scoped_lock lock(kernelFiles().mutex);
  std::map<uint64_t, KernelFile> files;
  for (const auto& [file, number] : kernelFiles().numbers) files.emplace(number, *file);
  return files;
}

void loadKernelFiles(int gpu) {
  for (const auto& [number, file] : listKernelFiles()) requireGpu().loadKernelFile(file, gpu);
}

}  // namespace weft::detail
