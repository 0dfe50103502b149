#pragma once

#include <weft/port_channel.hpp>

#include "channel/kernel.hpp"

namespace weft::test {

/// The ways that a port channel's request can take.
enum class Way { Bypass, Proxy, Tcp, Ib, IbNoAtomic, Reliable, Dynamic };

inline Rdma rdmaOf(Way way) {
  constexpr std::array kLast{Rdma::Host, Rdma::NoAtomic, Rdma::Reliable, Rdma::Dynamic};
  return way < Way::Ib ? Rdma::None : kLast[static_cast<size_t>(way) - static_cast<size_t>(Way::Ib)];
}

struct PortCase {
  Layout layout;
  Way way;

  std::string name() const {
    return layout.name() + (way == Way::Bypass  ? "Bypass"
                            : way == Way::Proxy ? "Proxy"
                            : way == Way::Tcp   ? "OverTcp"
                                                : nameOf(rdmaOf(way)));
  }
};

inline std::ostream& operator<<(std::ostream& out, const PortCase& each) { return out << each.name(); }

/// A running proxy, with a channel from this rank's `source` to the peer's `inbox`.
struct PortPair : Pair {
  PortPair(const Rank& rank, Way way, size_t bytes = 256 << 10, int fifoSize = DEFAULT_FIFO_SIZE)
      : Pair(rank, way > Way::Tcp    ? Transport::IB0
                   : way == Way::Tcp ? Transport::Ethernet
                                     : Transport::Unknown),
        source(Block::buffer(rank, bytes)),
        inbox(Block::buffer(rank, bytes)),
        proxy(fifoSize) {
    std::tie(exposed, remote) = exchange(inbox);
    const MemoryId dst = proxy.addMemory(remote);
    const MemoryId src = proxy.addMemory(communicator.registerMemory(source.data(), bytes, transport));
    handle = proxy.portChannel(proxy.buildAndAddSemaphore(communicator, connection), dst, src).deviceHandle();
    proxy.startProxy();
  }

  Block source;
  Block inbox;
  RegisteredMemory exposed;
  RegisteredMemory remote;
  ProxyService proxy;
  PortChannelDeviceHandle handle{};
};

class PortTest : public testing::TestWithParam<PortCase> {
 protected:
  void SetUp() override {
    if (GetParam().layout.onGpu()) {
      WEFT_NEEDS_GPU();
    }
    environment_.set("WEFT_PROXY_BYPASS", way() == Way::Proxy ? "off" : "on");
    useNics(environment_, rdmaOf(way()));
  }

  static Way way() { return GetParam().way; }
  static bool needsProxy() { return !postsFromDevice(rdmaOf(way())); }
  static void run(const std::function<void(Rank&)>& body, int victim = -1) {
    runRanks(GetParam().layout, 2, body, victim);
  }

 private:
  Environment environment_;
};

inline std::vector<PortCase> everyWay(std::initializer_list<Layout> layouts) {
  std::vector<PortCase> cases;
  for (const Layout layout : layouts) {
    for (const Way way : {Way::Bypass, Way::Proxy, Way::Tcp}) cases.push_back({layout, way});
    if (layout.onGpu() && layout.mode == Mode::Threads) continue;  // The NIC model's copies need a hardware queue.
    for (const Way way : {Way::Ib, Way::IbNoAtomic, Way::Reliable, Way::Dynamic}) cases.push_back({layout, way});
  }
  return cases;
}

#define WEFT_EVERY_WAY(Suite, ...)                                              \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(everyWay({__VA_ARGS__})), \
                           [](const auto& each) { return each.param.name(); })

/// One request of a port channel.
struct Ask {
  enum class Kind { Put, PutWithSignal, PutAndFlush, Get, PutById, Signal, Flush, Wait, Poll };

  PortChannelDeviceHandle channel;
  Kind kind;
  uint64_t to = 0;
  uint64_t from = 0;
  uint64_t size = 0;
  MemoryId id = 0;

  WEFT_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    const BasePortChannelDeviceHandle& base = channel;
    if (kind == Kind::Put) channel.put(to, from, size);
    if (kind == Kind::PutWithSignal) channel.putWithSignal(to, from, size);
    if (kind == Kind::PutAndFlush) return channel.putWithSignalAndFlush(to, from, size);
    if (kind == Kind::Get) return channel.get(to, from, size), channel.flush();
    if (kind == Kind::PutById) return base.putWithSignalAndFlush(id, to, channel.src_, from, size);
    if (kind == Kind::Signal) channel.signal();
    if (kind == Kind::Flush) return channel.flush();
    if (kind == Kind::Wait) return channel.wait();
    return kind != Kind::Poll || channel.poll();
  }
};

}  // namespace weft::test
