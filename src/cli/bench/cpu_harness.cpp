#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <weft/device/team/formats.hpp>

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

  void start(const SeparateNorm& call) override {
    using detail::BFloat16;
    const size_t hidden = call.norm.hidden;
    const auto* weight = static_cast<const uint16_t*>(call.norm.weight);
    for (size_t first = 0; first < call.tokens * hidden; first += hidden) {
      uint16_t* row = static_cast<uint16_t*>(call.rows) + first;
      const uint16_t* residual = static_cast<const uint16_t*>(call.norm.residual) + first;
      uint16_t* sums = static_cast<uint16_t*>(call.norm.residualOut) + first;
      for (size_t i = 0; i < hidden; ++i)
        sums[i] = BFloat16::narrow(BFloat16::widen(row[i]) + BFloat16::widen(residual[i]));
      std::array<float, 8> squares{};  // Several sums, which can be a vector.
      for (size_t i = 0; i < hidden; i += squares.size()) {
        for (size_t k = 0; k < squares.size(); ++k)
          squares[k] += BFloat16::widen(sums[i + k]) * BFloat16::widen(sums[i + k]);
      }
      const float mean = std::reduce(squares.begin(), squares.end()) / static_cast<float>(hidden);
      const float factor = 1 / std::sqrt(mean + call.norm.eps);
      for (size_t i = 0; i < hidden; ++i)
        row[i] = BFloat16::narrow(BFloat16::widen(sums[i]) * factor * BFloat16::widen(weight[i]));
    }
  }

 private:
  std::vector<std::vector<std::byte>> plain_;
};

}  // namespace

std::unique_ptr<Harness> makeCpuHarness() { return std::make_unique<CpuHarness>(); }

}  // namespace weft::cli
