#pragma once

#include <weft/device/nic_queue.hpp>
#include <weft/symmetric_heap.hpp>

#include "support/memory.hpp"

namespace weft::test {

/// The ways from a device to its peers' heaps. On two hosts, each rank maps some and not others.
struct HeapCase {
  Layout layout;
  Transport transport = Transport::Auto;
  Rdma rdma = Rdma::None;
};

inline std::ostream& operator<<(std::ostream& out, const HeapCase& each) {
  return out << each.layout << (each.transport == Transport::Ethernet ? "OverTcp" : nameOf(each.rdma));
}

class HeapTest : public testing::TestWithParam<HeapCase> {
 protected:
  static constexpr size_t kBytes = 4 << 20;

  void SetUp() override {
    if (GetParam().layout.onGpu()) {
      WEFT_NEEDS_GPU();
    }
    environment_.set("WEFT_IB_QUEUE_DEPTH", std::to_string(detail::NicQueue::kLeastDepth));
    environment_.set("WEFT_IB_DISABLE", GetParam().rdma == Rdma::None ? "on" : "off");
    useNics(environment_, GetParam().rdma);
  }

  static void run(int ranks, const std::function<void(Rank&)>& body, int victim = -1) {
    runRanks(GetParam().layout, ranks, body, victim);
  }

  /// It has a team of its own.
  static SymmetricHeap heapOf(const Rank& self, std::chrono::milliseconds timeout = std::chrono::seconds(60)) {
    return {Team(self.bootstrap, {self.device, timeout}), kBytes, {GetParam().transport, {}, 2}};
  }

 private:
  Environment environment_;
};

#define WEFT_HEAP_CASES(Suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(__VA_ARGS__), testing::PrintToStringParamName())

}  // namespace weft::test
