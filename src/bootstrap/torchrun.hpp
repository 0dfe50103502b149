#pragma once

#include <weft/bootstrap.hpp>

#include "base/deadline.hpp"
#include "net/socket.hpp"

namespace weft::detail {

/// A client of PyTorch's `TCPStore`, a table of keys and values that anyone who reaches it may read and write.
class TorchStore {
 public:
  explicit TorchStore(const AddressText& address);

  void set(std::string_view key, std::string_view value);
  /// Does not wait for the key to be set.
  std::optional<std::string> find(std::string_view key);

 private:
  /// Returns an `errno`, or 0.
  int dial(const Address& address);
  bool awaitReady(short ready) const;
  void send(ByteView bytes);
  void receive(std::span<char> room);
  template <Plain T>
  T receive();
  [[noreturn]] void fail(std::string_view problem) const;

  const std::string name_;
  const Duration silenceLimit_;
  File socket_;
};

/// Collective. Rank 0 makes an id, and passes it on through the store that torchrun keeps at `MASTER_PORT`.
UniqueId agreeThroughTorchrun(int rank, int size, const Deadline& deadline);

}  // namespace weft::detail
