#pragma once

#include <sys/uio.h>

#include "base/wire.hpp"
#include "memory/region.hpp"

namespace weft::detail {

/// The memory that a frame's bytes come from or go to, and how far they have got.
class Body {
 public:
  Body() = default;
  /// Memory of the side that asks, which lasts as long as its operation. `gpu` is null for host memory.
  explicit Body(std::shared_ptr<GpuQueue> gpu) : gpu_(std::move(gpu)) {}
  /// Memory of the side that replies, whose owner may take it back at any time.
  explicit Body(std::shared_ptr<Region> region) : gpu_(region->gpu()), region_(std::move(region)) {}

  void append(char* start, size_t bytes);

  size_t bytesLeft() const { return bytesLeft_; }
  std::span<const iovec> rest() const { return std::span(pieces_).subspan(first_); }
  const std::shared_ptr<GpuQueue>& gpu() const { return gpu_; }
  bool isInRegion() const { return region_ != nullptr; }
  /// To be held while the memory is touched.
  std::shared_lock<std::shared_mutex> hold() const;

  void advance(size_t bytes);
  /// Copies the next bytes into host memory, and advances.
  void fill(ByteView bytes);
  /// The copies that take the next `bytes` to or from a stage, where they lie side by side.
  std::vector<Copy> copiesTo(char* stage, size_t bytes) const;
  std::vector<Copy> copiesFrom(char* stage, size_t bytes) const;

 private:
  std::shared_ptr<GpuQueue> gpu_;
  std::shared_ptr<Region> region_;
  std::vector<iovec> pieces_;
  size_t first_ = 0;
  size_t bytesLeft_ = 0;
};

}  // namespace weft::detail
