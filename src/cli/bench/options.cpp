#include "cli/bench/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <weft/errors.hpp>

namespace weft::cli {

namespace {

constexpr uint64_t kLargestSize = uint64_t{64} << 30;

[[noreturn]] void reject(std::string_view sizes, std::string_view reason) {
  throw Error(fmt::format("--sizes {}: {}", sizes, reason), ErrorCode::InvalidUsage);
}

uint64_t sizeIn(std::string_view sizes, std::string_view given) {
  const std::optional<uint64_t> bytes = detail::parseSize(given);
  if (!bytes) reject(sizes, fmt::format("\"{}\" is not a size; write FIRST:LAST, as in 8:4M or 1K:64M", given));
  if (*bytes == 0 || *bytes > kLargestSize) reject(sizes, "a size lies between one element and 64G");
  return *bytes;
}

}  // namespace

std::vector<uint64_t> BenchOptions::byteCounts() const {
  const std::string_view all = sizes;
  const size_t colon = all.find(':');
  const uint64_t first = sizeIn(all, all.substr(0, colon));
  const uint64_t last = colon == std::string_view::npos ? first : sizeIn(all, all.substr(colon + 1));
  if (last < first) reject(all, "the first size is larger than the last");
  if (first % elementBytes() != 0)
    reject(all, fmt::format("sizes are multiples of the element's {} bytes", elementBytes()));
  std::vector<uint64_t> counts;
  for (uint64_t bytes = first; bytes <= last; bytes *= factor) counts.push_back(bytes);
  return counts;
}

std::vector<uint64_t> BenchOptions::byteCountsOf(Collective collective) const {
  if (collective == Collective::Barrier) return {0};
  std::vector<uint64_t> counts = byteCounts();
  std::erase_if(counts, [&](uint64_t bytes) { return countOf(collective, bytes) == 0; });
  if (counts.empty()) reject(sizes, fmt::format("{} needs an element for each of {} ranks", nameOf(collective), ranks));
  return counts;
}

size_t BenchOptions::countOf(Collective collective, uint64_t bytes) const {
  return collective == Collective::Barrier ? 0 : bytes / elementBytes() / (hasParts(collective) ? ranks : 1);
}

std::vector<Collective> collectivesNamed(const std::vector<std::string>& words) {
  std::vector<Collective> named;
  for (const std::string& word : words) {
    for (size_t index = 0; index < kCollectiveNames.size(); ++index) {
      const auto collective = static_cast<Collective>(index);
      const bool isMeant = word == "all" || word == nameOf(collective);
      if (isMeant && std::ranges::count(named, collective) == 0) named.push_back(collective);
    }
  }
  return named;
}

}  // namespace weft::cli
