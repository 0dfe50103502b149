#include "cli/bench/rig.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <random>

namespace weft::cli {

void Ranks::share(void* data, size_t bytes) {
  if (rank() != 0) std::memset(data, 0, bytes);
  team_.allReduce(data, data, bytes, DataType::UInt8);
}

std::shared_ptr<TcpBootstrap> Ranks::meet() {
  UniqueId id = randomId();
  share(id.data(), id.size());
  auto bootstrap = std::make_shared<TcpBootstrap>(rank(), size());
  bootstrap->initialize(id);
  return bootstrap;
}

double Ranks::time(const std::function<void()>& work) {
  // Twice, because a rank that waited long at the first was asleep, and leaves it late.
  largest(largest(0));
  const auto start = std::chrono::steady_clock::now();
  work();
  return largest(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
}

std::string describeCpu() {
  std::string model = "an unknown processor";
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    if (line.starts_with("model name")) model = line.substr(line.find(':') + 2);
  }
  return model + ", " + std::to_string(sysconf(_SC_NPROCESSORS_ONLN)) + " logical cores";
}

UniqueId randomId() {
  UniqueId id;
  std::random_device random("/dev/urandom");
  for (uint8_t& byte : id) byte = static_cast<uint8_t>(random());
  return id;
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
