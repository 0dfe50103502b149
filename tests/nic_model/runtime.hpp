// What the model asks of a GPU's runtime. cuda.cpp and hip.cpp each provide it.
#pragma once

#include <cstddef>
#include <optional>

namespace nic_model {

struct Location {
  bool managed;
  bool onGpu;
  int ordinal;
};

/// Empty if the process has not started the runtime. One thread calls it at a time.
std::optional<Location> locate(const void* address);

/// With a pinned bounce buffer. Never destroyed, because freeing would wait for kernels.
class CopyStream {
 public:
  CopyStream(int ordinal, size_t bounceBytes);

  std::byte* bounce() const { return static_cast<std::byte*>(bounce_); }
  void start(std::byte* to, const std::byte* from, size_t bytes);
  void finish();

 private:
  int ordinal_;
  [[maybe_unused]] void* context_ = nullptr;  ///< Only CUDA needs one.
  void* stream_ = nullptr;
  void* bounce_ = nullptr;
};

}  // namespace nic_model
