#pragma once

#include <weft/buffer.hpp>
#include <weft/memory_channel_device.hpp>
#include <weft/port_channel_device.hpp>
#include <weft/team.hpp>

namespace weft::cli {

/// The first `used` bytes of every `stride`, in `bytes` from the start of a buffer.
struct Area {
  void* data = nullptr;
  uint64_t bytes = 0;
  uint64_t stride = 1;
  uint64_t used = 0;
};

/// Round trips between two ranks. The bare ones do the same loads and stores at system scope, with no checks, no
/// counting and no clock.
struct PingPong {
  enum Kind { Signal, BareSignal, Packet, BarePacket };

  MemoryChannelDeviceHandle channel;
  bool first;
  int rounds;
  uint64_t offset;      ///< Of the packet, or the bare flag.
  uint32_t roundsDone;  ///< Rounds that have used that place before.
};

/// Runs the benchmark's device code: as kernels in a stream of its own, or on the calling thread.
class Worker {
 public:
  explicit Worker(Device device);

  Device device() const { return device_; }
  bool onGpu() const { return device_.type == DeviceType::GPU; }
  /// Waits for the work so far. Throws if a bare kernel gave up.
  void finish() const;

  // These three wait for their work.
  void fill(const Buffer& buffer, uint32_t seed, uint64_t bytes = UINT64_MAX) const;
  void clear(const Buffer& buffer, uint64_t bytes) const;
  /// The words that `fill` would not have written so.
  uint64_t countWrong(const Area& area, uint32_t seed) const;

  void runPingPong(PingPong pingPong, PingPong::Kind kind, uint32_t roundsDone) const;
  void put(const MemoryChannelDeviceHandle& channel, uint64_t bytes, int blocks, bool bare) const;
  void runPingPong(const PortChannelDeviceHandle& port, bool first, int rounds, uint64_t bytes) const;
  /// The first rank puts each pattern of `area` by itself, and the other answers once it has them all.
  void stream(const PortChannelDeviceHandle& port, bool first, const Area& area) const;

 private:
  template <class Body>
  void launch(const Body& body, int blocks, int threads) const;
  uint64_t takeCount() const;

  Device device_;
  std::shared_ptr<detail::StreamObject> stream_;
  std::shared_ptr<uint64_t> count_;  ///< Of wrong words, or of bare waits that gave up; the device can reach it.
};

}  // namespace weft::cli
