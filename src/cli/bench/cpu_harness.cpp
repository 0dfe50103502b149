#include <algorithm>
#include <cstring>

#include "cli/bench/harness.hpp"

namespace weft::cli {

namespace {

/// Many periods, so that the C library's vector loops do the work.
std::vector<std::byte> tileOf(const Pattern& pattern) {
  std::vector<std::byte> tile(16 * Pattern::kPeriod * pattern.elementBytes);
  for (size_t i = 0; i * pattern.elementBytes < tile.size(); ++i) {
    std::memcpy(&tile[i * pattern.elementBytes], &pattern.bits[i % Pattern::kPeriod], pattern.elementBytes);
  }
  return tile;
}

class CpuHarness final : public Harness {
 public:
  void* allocate(size_t bytes) override { return plain_.emplace_back(bytes).data(); }

  void fill(void* buffer, const Pattern& pattern) override {
    const std::vector<std::byte> tile = tileOf(pattern);
    std::byte* data = static_cast<std::byte*>(buffer) + pattern.offset * pattern.elementBytes;
    const size_t total = pattern.count * pattern.elementBytes;
    for (size_t at = 0; at < total; at += tile.size()) {
      std::memcpy(data + at, tile.data(), std::min(tile.size(), total - at));
    }
  }

  uint64_t countWrong(const void* buffer, const Pattern& pattern) override {
    const std::vector<std::byte> tile = tileOf(pattern);
    const std::byte* data = static_cast<const std::byte*>(buffer) + pattern.offset * pattern.elementBytes;
    const size_t total = pattern.count * pattern.elementBytes;
    uint64_t wrong = 0;
    for (size_t at = 0; at < total; at += tile.size()) {
      const size_t bytes = std::min(tile.size(), total - at);
      if (std::memcmp(data + at, tile.data(), bytes) == 0) continue;
      for (size_t i = 0; i < bytes / pattern.elementBytes; ++i) {
        uint64_t found = 0;
        std::memcpy(&found, data + at + i * pattern.elementBytes, pattern.elementBytes);
        const uint64_t expected = pattern.bits[i % Pattern::kPeriod];
        wrong += std::max(found, expected) - std::min(found, expected) > pattern.tolerance ? 1 : 0;
      }
    }
    return wrong;
  }

  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }

 private:
  std::vector<std::vector<std::byte>> plain_;
};

}  // namespace

std::unique_ptr<Harness> makeCpuHarness() { return std::make_unique<CpuHarness>(); }

}  // namespace weft::cli
