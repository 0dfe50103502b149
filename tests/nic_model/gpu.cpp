#include "gpu.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <vector>

#include "bug.hpp"
#include "runtime.hpp"

namespace nic_model {
namespace {

std::mutex setUpMutex;
Gpu* gpus[64];
Gpu* gpuWithCopies;  // Only one at a time, which keeps copies in order across GPUs.

}  // namespace

class Gpu {
 public:
  explicit Gpu(int ordinal) : stream_(ordinal, kBounceBytes) {}

  void start(bool toGpu, std::byte* to, const std::byte* from, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
      const size_t part = std::min(bytes - done, kBounceBytes);
      if (gpuWithCopies != this || used_ + part > kBounceBytes) finishGpuCopies();
      gpuWithCopies = this;
      std::byte* staged = stream_.bounce() + used_;
      used_ += part;
      if (toGpu) {
        std::memcpy(staged, from + done, part);
        merge({to + done, staged, part});
      } else {
        merge({staged, from + done, part});
        deliveries_.push_back({to + done, staged, part});
      }
      done += part;
    }
  }

  void finish() {
    submit();
    stream_.finish();
    for (const Copy& copy : deliveries_) std::memcpy(copy.to, copy.from, copy.bytes);
    deliveries_.clear();
    used_ = 0;
  }

 private:
  static constexpr size_t kBounceBytes = 4 << 20;

  struct Copy {
    std::byte* to;
    const std::byte* from;
    size_t bytes;
  };

  void merge(const Copy& next) {
    if (open_.to + open_.bytes == next.to && open_.from + open_.bytes == next.from) {
      open_.bytes += next.bytes;
      return;
    }
    submit();
    open_ = next;
  }

  void submit() {
    if (open_.bytes == 0) return;
    stream_.start(open_.to, open_.from, open_.bytes);
    open_ = {};
  }

  CopyStream stream_;
  size_t used_ = 0;
  Copy open_{};                   ///< Not yet submitted, in case the next copy continues it.
  std::vector<Copy> deliveries_;  ///< Out of the bounce buffer, once the stream is done.
};

Residence residenceWithin(const std::byte* start, size_t bytes) {
  constexpr size_t kAllocationAlignment = 256;
  const std::lock_guard lock(setUpMutex);
  for (size_t offset = 0; offset < bytes; offset += kAllocationAlignment) {
    const std::optional<Location> location = locate(start + offset);
    if (!location) return {};
    if (location->managed) return {nullptr, true};
    if (!location->onGpu) continue;
    const int ordinal = location->ordinal;
    if (ordinal < 0 || ordinal >= std::ssize(gpus)) bug("memory belongs to GPU %d", ordinal);
    if (!gpus[ordinal]) gpus[ordinal] = new Gpu(ordinal);
    return {gpus[ordinal], false};
  }
  return {};
}

Residence residenceOf(const void* address) { return residenceWithin(static_cast<const std::byte*>(address), 1); }

void startCopyToGpu(Gpu& gpu, std::byte* to, const std::byte* from, size_t bytes) { gpu.start(true, to, from, bytes); }

void startCopyFromGpu(Gpu& gpu, std::byte* to, const std::byte* from, size_t bytes) {
  gpu.start(false, to, from, bytes);
}

void finishGpuCopies() {
  if (!gpuWithCopies) return;
  gpuWithCopies->finish();
  gpuWithCopies = nullptr;
}

}  // namespace nic_model
