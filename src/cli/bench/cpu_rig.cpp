#include <algorithm>
#include <cstring>

#include "cli/bench/rig.hpp"

namespace weft::cli {

namespace {

/// Many periods, so that the C library's vector loops do the work.
using Tile = std::array<float, 16 * Stretch::kPeriod>;

Tile tileOf(const Stretch& stretch) {
  Tile tile;
  for (size_t at = 0; at < tile.size(); at += Stretch::kPeriod) std::ranges::copy(stretch.values, &tile[at]);
  return tile;
}

class CpuRig final : public Rig {
 public:
  void* allocate(size_t bytes) override { return plain_.emplace_back(bytes / sizeof(float)).data(); }

  void fill(void* buffer, const Stretch& stretch) override {
    const Tile tile = tileOf(stretch);
    float* data = static_cast<float*>(buffer) + stretch.offset;
    for (size_t at = 0; at < stretch.count; at += tile.size()) {
      std::copy_n(tile.data(), std::min(tile.size(), stretch.count - at), data + at);
    }
  }

  uint64_t countWrong(const void* buffer, const Stretch& stretch) override {
    const Tile tile = tileOf(stretch);
    const float* data = static_cast<const float*>(buffer) + stretch.offset;
    uint64_t wrong = 0;
    for (size_t at = 0; at < stretch.count; at += tile.size()) {
      const size_t count = std::min(tile.size(), stretch.count - at);
      if (std::memcmp(data + at, tile.data(), count * sizeof(float)) == 0) continue;
      for (size_t i = 0; i < count; ++i) wrong += data[at + i] == tile[i] ? 0 : 1;
    }
    return wrong;
  }

 private:
  std::vector<std::vector<float>> plain_;
};

}  // namespace

std::unique_ptr<Rig> makeCpuRig() { return std::make_unique<CpuRig>(); }

}  // namespace weft::cli
