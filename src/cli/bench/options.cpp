#include "cli/bench/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <weft/errors.hpp>

namespace weft::cli {

namespace {

constexpr uint64_t kLargestSize = uint64_t{64} << 30;
constexpr std::string_view kUnits = "KMG";

[[noreturn]] void reject(std::string_view sizes, std::string_view reason) {
  throw Error(fmt::format("--sizes {}: {}", sizes, reason), ErrorCode::InvalidUsage);
}

uint64_t parseSize(std::string_view sizes, std::string_view given) {
  std::string word;
  for (const char c : given) {
    if (c != ' ') word += static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  std::string_view suffix(end);
  size_t shift = 0;
  if (const size_t unit = suffix.empty() ? std::string_view::npos : kUnits.find(suffix.front()); unit < kUnits.size()) {
    shift = 10 * (unit + 1);
    suffix.remove_prefix(suffix.substr(1) == "IB" ? 2 : 1);
  }
  if (error != std::errc() || !(suffix.empty() || suffix == "B")) {
    reject(sizes, fmt::format("\"{}\" is not a size; write FIRST:LAST, as in 8:4M or 1K:64M", given));
  }
  if (number == 0 || number > kLargestSize >> shift) reject(sizes, "a size lies between one element and 64G");
  return number << shift;
}

}  // namespace

std::vector<uint64_t> BenchOptions::byteCounts() const {
  const std::string_view all = sizes;
  const size_t colon = all.find(':');
  const uint64_t first = parseSize(all, all.substr(0, colon));
  const uint64_t last = colon == std::string_view::npos ? first : parseSize(all, all.substr(colon + 1));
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

std::string sizeText(uint64_t bytes) {
  std::string unit;
  for (const char larger : kUnits) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return std::to_string(bytes) + unit;
}

}  // namespace weft::cli
