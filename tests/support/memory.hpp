#pragma once

#include <cstring>

#include "support/gpu.hpp"
#include "support/nics.hpp"
#include "support/ranks.hpp"

namespace weft::test {

using Bytes = std::vector<char>;

/// Memory of a rank's device, with the same calls on the CPU and the GPU.
class Block {
 public:
  Block(const Rank& rank, std::shared_ptr<char> memory, size_t bytes)
      : stream_(rank.stream), memory_(std::move(memory)), bytes_(bytes) {}

  /// From `new` or `cudaMalloc`.
  static Block plain(const Rank& rank, size_t bytes);
  /// Plain, unless the rank is on the model of the driver, which has no such memory.
  static Block forCalls(const Rank& rank, size_t bytes) {
    const bool isOnModel = rank.device.type == DeviceType::GPU && rank.stream == nullptr;
    return isOnModel ? buffer(rank, bytes) : plain(rank, bytes);
  }
  static Block buffer(const Rank& rank, size_t bytes);
  /// Host memory: one `period` of pages, mapped again and again for `bytes`, and then a period of its own.
  static Block repeating(const Rank& rank, size_t bytes, size_t period);
  static Block of(const Rank& rank, const TeamBuffer& buffer);

  char* data() const { return memory_.get(); }
  size_t size() const { return bytes_; }
  void write(const Bytes& bytes, size_t offset = 0) const { copy(data() + offset, bytes.data(), bytes.size()); }
  Bytes read(size_t offset, size_t bytes) const;
  Bytes read() const { return read(0, bytes_); }

 private:
  void copy(void* dst, const void* src, size_t bytes) const;

  Stream stream_;
  std::shared_ptr<char> memory_;
  size_t bytes_;
};

/// Memory of the rank's device that somebody else owns.
inline Block viewOf(const Rank& rank, void* memory, size_t bytes) {
  return {rank, {std::shared_ptr<char>(), static_cast<char*>(memory)}, bytes};
}

/// The same seed gives the same bytes.
Bytes noise(size_t bytes, uint64_t seed);
/// `base`, with `part` written over it at `offset`.
Bytes patched(Bytes base, size_t offset, const Bytes& part);
Bytes slice(const Bytes& bytes, size_t offset, size_t size);
/// Like `EXPECT_EQ`, but reports only the first difference.
testing::AssertionResult sameBytes(const Bytes& actual, const Bytes& expected);

template <class T>
Bytes bytesOf(const std::vector<T>& values) {
  const char* first = reinterpret_cast<const char*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

/// A connection between two ranks, and each one's view of the other's memory.
struct Pair {
  /// `Unknown` takes the transport within a host for the rank's device, and `IB0` the rank's NIC.
  explicit Pair(const Rank& rank, Transport wanted = Transport::Unknown, const EndpointConfig::Ib& ib = {});
  /// Sends `block` to the peer. Returns its registration and the peer's.
  std::pair<RegisteredMemory, RegisteredMemory> exchange(const Block& block);

  int peer;
  Transport transport;
  Communicator communicator;
  Connection connection;
};

}  // namespace weft::test
