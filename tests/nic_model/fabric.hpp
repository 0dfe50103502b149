// The wires between processes: abstract Unix sockets that carry requests one way and replies the other.
#pragma once

#include <poll.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace nic_model {

/// A request, or a part of a long one. A write's bytes follow it.
struct Packet {
  uint64_t address;  ///< Of the whole request.
  uint64_t operand, compare;
  uint64_t dcKey;
  int64_t sendTime, retryTime;  ///< When it left, and for how long its sender would try again.
  uint32_t sourceId, sourceQpn, targetQpn, sequence;
  uint32_t rkey, immediate;
  uint32_t length;         ///< Of the whole request.
  uint32_t offset, bytes;  ///< Of this part.
  uint32_t firstPsn;
  uint16_t sourceLid, targetLid, pkey;
  uint8_t opcode, mtu, maxReadsAndAtomics;
  bool dynamic;

  bool isLast() const { return offset + bytes == length; }
};

/// Answers the last part of a write, or any part of a read or an atomic, whose bytes follow it.
struct Reply {
  uint32_t sourceId, sourceQpn, sequence;
  uint32_t offset, bytes;
  uint32_t status;
};

class ByteQueue {
 public:
  std::byte* front() const { return storage_.get() + begin_; }
  size_t size() const { return end_ - begin_; }
  void pop(size_t bytes);

  /// Adds room for the caller to fill, or for a GPU copy that is finished later.
  std::byte* push(size_t bytes) {
    if (end_ + bytes > capacity_) makeRoom(bytes);
    end_ += bytes;
    return storage_.get() + end_ - bytes;
  }
  void unpush(size_t bytes) { end_ -= bytes; }

 private:
  void makeRoom(size_t bytes);

  std::unique_ptr<std::byte[]> storage_;
  size_t capacity_ = 0, begin_ = 0, end_ = 0;
};

/// One end of a connection. A process's link to itself has no socket, and both asks and serves.
struct Link {
  int socket = -1;
  uint32_t node = 0;  ///< Whom it asks.
  bool asks = false, serves = false;
  bool readable = false, closed = false;
  ByteQueue requests, replies;
};

/// All but `wait` need the NIC's lock, and only the engine may add or remove links.
class Fabric {
 public:
  Fabric();

  uint32_t node() const { return node_; }
  const std::vector<std::unique_ptr<Link>>& links() const { return links_; }

  /// Null if no process has that number.
  Link* linkTo(uint32_t node);

  /// Each returns whether any bytes moved.
  bool receive();
  bool send();
  void removeClosedLinks();

  void prepareToWait();
  /// Until a socket is ready or `interrupt` is called. A negative time sets no limit.
  void wait(int64_t nanoseconds);
  void interrupt() const;

  /// For pthread_atfork. A child that kept the sockets would hide its parent's death.
  static void beforeFork();
  static void afterForkInParent();
  static void afterForkInChild();

 private:
  void acceptLinks();
  Link& addLink(int socket);

  uint32_t node_ = 0;
  int listener_ = -1, interruption_ = -1;
  std::vector<std::unique_ptr<Link>> links_;
  std::vector<pollfd> watched_;  ///< The interruption, the listener, and then each link.
};

}  // namespace nic_model
