#include "cli/bench/rig.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace weft::cli {

void Ranks::share(void* data, size_t bytes) {
  if (rank() != 0) std::memset(data, 0, bytes);
  team_.allReduce(data, data, bytes, DataType::UInt8);
}

double Ranks::time(const std::function<void()>& work) {
  // Twice, because a rank that waited long at the first was asleep, and leaves it late.
  largest(largest(0));
  const auto start = std::chrono::steady_clock::now();
  work();
  return largest(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
}

void throwWrongResult(const std::string& library, int rank, uint64_t bytes, uint64_t wrongElements) {
  throw Error(library + " gave rank " + std::to_string(rank) + " a wrong result: " + std::to_string(wrongElements) +
                  " elements of " + sizeText(bytes),
              ErrorCode::InternalError);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace weft::cli
