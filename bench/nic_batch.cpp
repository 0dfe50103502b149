// What a batch of 64 writes costs the host, against the NIC model. Prints one figure a line, as "NAME VALUE".
//
// usage: bench_nic_batch

#include <cstring>

#include "heap_use.hpp"
#include "nic_rig.hpp"

namespace {

constexpr uint64_t kWrites = 64;
constexpr int kBatches = 100;  // One stray event still shows in two decimals.

void measure(const NicModel& model, const std::string& name, NicRig::Mode mode, uint64_t bytes) {
  NicRig rig(weft::DeviceType::CPU, mode, 2 * kWrites * bytes);
  const weft::Connection connection = rig.connect();
  auto* source = static_cast<char*>(rig.source.data());
  std::vector<weft::Segment> segments(kWrites);
  // The gaps keep neighbours from merging.
  for (uint64_t index = 0; index < kWrites; ++index) segments[index] = {2 * index * bytes, 2 * index * bytes, bytes};

  int value = 0;
  const auto sendBatches = [&] {
    for (int batch = 0; batch < kBatches; ++batch) {
      for (const weft::Segment& segment : segments) std::memset(source + segment.srcOffset, ++value % 251, bytes);
      connection.write(rig.remote, rig.local, segments).wait();
      if (std::memcmp(source, rig.inbox.data(), rig.inbox.size()) != 0) throw std::runtime_error("a batch went wrong");
    }
  };
  sendBatches();  // The first registers the memories.

  const NicModelCounters before = model.counters();
  const uint64_t start = heapUse().allocations;
  sendBatches();
  const uint64_t allocations = heapUse().allocations - start;
  const NicModelCounters after = model.counters();
  require(start > 0, "allocations are not being counted");
  require(after.requests - before.requests == kBatches * kWrites, "the writes were not one request each");

  const auto reportEach = [&](const char* what, uint64_t count) {
    report(what + ("," + name) + ",bytes=" + std::to_string(bytes), static_cast<double>(count) / kBatches);
  };
  reportEach("posts", after.posts - before.posts);
  reportEach("completions", after.completions - before.completions);
  reportEach("allocations", allocations);
}

}  // namespace

int main() {
  return statusOf([] {
    const NicModel model;
    std::puts("# For each batch of 64 writes, against a model of a NIC. Allocations are those of the calling thread.");
    for (const uint64_t bytes : {8, 4096}) {
      measure(model, "mode=host", NicRig::Mode::Host, bytes);
      measure(model, "mode=host-no-atomic", NicRig::Mode::HostNoAtomic, bytes);
    }
  });
}
