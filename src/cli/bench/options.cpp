#include "cli/bench/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <weft/errors.hpp>

namespace weft::cli {

namespace {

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
  const DataType widest = std::ranges::max(elementTypes(), {}, [](DataType type) { return sizeOf(type); });
  if (first % sizeOf(widest) != 0) {
    reject(all, fmt::format("sizes are multiples of the {} bytes of {}", sizeOf(widest), nameOf(widest)));
  }
  std::vector<uint64_t> counts;
  for (uint64_t bytes = first; bytes <= last; bytes *= factor) counts.push_back(bytes);
  return counts;
}

std::vector<uint64_t> BenchOptions::byteCountsOf(const Workload& workload) const {
  if (workload.collective == Collective::Barrier) return {0};
  std::vector<uint64_t> counts = byteCounts();
  std::erase_if(counts, [&](uint64_t bytes) { return countOf(workload, bytes) == 0; });
  if (counts.empty()) {
    reject(sizes, fmt::format("{} needs an element for each of {} ranks", nameOf(workload.collective), ranks));
  }
  return counts;
}

size_t BenchOptions::countOf(const Workload& workload, uint64_t bytes) const {
  if (workload.collective == Collective::Barrier) return 0;
  return bytes / sizeOf(workload.type) / (hasParts(workload.collective) ? ranks : 1);
}

std::string BenchOptions::titleOf(const Workload& workload) const {
  std::string title = nameOf(workload.collective);
  if (!types.empty() && workload.collective != Collective::Barrier) title += fmt::format(", {}", nameOf(workload.type));
  if (operations != std::vector{Operation::Sum} && reduces(workload.collective)) {
    title += fmt::format(", {}", nameOf(workload.operation));
  }
  return title;
}

std::vector<Workload> BenchOptions::workloads() const {
  std::vector<Workload> all;
  for (const Collective collective : collectives) {
    for (const DataType type : elementTypes()) {
      for (const Operation operation : reduces(collective) ? operations : std::vector{Operation::Sum}) {
        all.push_back({collective, type, operation});
      }
      if (collective == Collective::Barrier) break;
    }
  }
  return all;
}

}  // namespace weft::cli
