#include <algorithm>
#include <cstring>

#include "cli/bench/harness.hpp"

namespace weft::cli {

namespace {

/// Many periods, so that the C library's vector loops do the work.
using Tile = std::array<float, 16 * Pattern::kPeriod>;

Tile tileOf(const Pattern& pattern) {
  Tile tile;
  for (size_t at = 0; at < tile.size(); at += Pattern::kPeriod) std::ranges::copy(pattern.values, &tile[at]);
  return tile;
}

class CpuHarness final : public Harness {
 public:
  void* allocate(size_t bytes) override { return plain_.emplace_back(bytes / sizeof(float)).data(); }

  void fill(void* buffer, const Pattern& pattern) override {
    const Tile tile = tileOf(pattern);
    float* data = static_cast<float*>(buffer) + pattern.offset;
    for (size_t at = 0; at < pattern.count; at += tile.size()) {
      std::copy_n(tile.data(), std::min(tile.size(), pattern.count - at), data + at);
    }
  }

  uint64_t countWrong(const void* buffer, const Pattern& pattern) override {
    const Tile tile = tileOf(pattern);
    const float* data = static_cast<const float*>(buffer) + pattern.offset;
    uint64_t wrong = 0;
    for (size_t at = 0; at < pattern.count; at += tile.size()) {
      const size_t count = std::min(tile.size(), pattern.count - at);
      if (std::memcmp(data + at, tile.data(), count * sizeof(float)) == 0) continue;
      for (size_t i = 0; i < count; ++i) wrong += data[at + i] == tile[i] ? 0 : 1;
    }
    return wrong;
  }

 private:
  std::vector<std::vector<float>> plain_;
};

}  // namespace

std::unique_ptr<Harness> makeCpuHarness() { return std::make_unique<CpuHarness>(); }

}  // namespace weft::cli
