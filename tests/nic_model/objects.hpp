// What stands behind each verbs handle. The NIC's lock guards all of it.
#pragma once

#include <infiniband/mlx5dv.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "address.hpp"
#include "fabric.hpp"
#include "memory.hpp"

namespace nic_model {

struct Nic;
struct Qp;

constexpr unsigned kBlockBytes = MLX5_SEND_WQE_BB;
constexpr unsigned kMaxQueueBlocks = 32768;
constexpr unsigned kMaxCqEntries = (1 << 22) - 1;
constexpr unsigned kMaxReadsAndAtomics = 16;
constexpr unsigned kMaxSges = 30;

struct Device : ibv_device {
  unsigned index;
};

struct Context : verbs_context {
  Nic* owner;
  unsigned nicIndex;
  unsigned users;  ///< Domains, channels and CQs, on which everything else depends.
  int eventsEnd;   ///< Writes to the pipe that `async_fd` reads.
};

inline Context& contextOf(ibv_context* context) { return *static_cast<Context*>(verbs_get_ctx(context)); }

struct ThreadDomain : ibv_td {
  std::byte* page;
  unsigned users;
  bool hasQp;

  /// Where a real register is in its page.
  uint64_t* doorbell() const { return reinterpret_cast<uint64_t*>(page + 0x800); }
};

/// A protection domain, or a parent domain that stands for one.
struct Domain : ibv_pd {
  Domain* protection;                    ///< Itself, unless it is a parent domain.
  ibv_parent_domain_init_attr asParent;  ///< Zero where nothing was given.
  unsigned users;
};

/// A queue or a doorbell record: from the domain's allocator, which leaves it as it is, or else zeroed.
class QueueBuffer {
 public:
  QueueBuffer() = default;
  QueueBuffer(const QueueBuffer&) = delete;
  ~QueueBuffer();

  /// Returns an errno. Like the destructor it calls the program, so the NIC's lock must not be held.
  int allocate(Domain* domain, size_t bytes, size_t alignment, uint64_t resourceType);
  const Memory& memory() const { return memory_; }

 private:
  Memory memory_;
  Domain* allocator_ = nullptr;
  uint64_t resourceType_ = 0;
};

struct Region : ibv_mr {
  Domain* protection;
  Memory memory;
  uint64_t iova;
  unsigned access;
  size_t lockedBytes;
};

struct AddressHandle : ibv_ah {
  mlx5_wqe_av vector;
};

struct SharedReceiveQueue : ibv_srq {
  QueueBuffer buffer, record;
  unsigned users;
};

struct Completion {
  ibv_wc wc;
  Qp* qp;
  bool isReceive;
  uint64_t releases;  ///< Polling it frees the queue's slots below this count.
};

struct Cq : ibv_cq {
  uint32_t askedSize;
  unsigned users;
  uint64_t written, polled;

  // For ibv_poll_cq.
  std::unique_ptr<Completion[]> ring;
  std::atomic<bool> hasCompletions;
  std::atomic<bool> armed;
  unsigned unreadEvents, unacknowledgedEvents;

  // For a program that reads the entries itself.
  bool direct, ignoresOverrun;
  Domain* parent;
  QueueBuffer buffer, record;

  uint32_t slots() const { return cqe + 1; }
};

/// A pipe with a byte for each event, since a real channel's descriptor is never writable either.
struct Channel : ibv_comp_channel {
  int writeEnd;
  std::vector<Cq*> cqs;
};

constexpr bool isWrite(uint8_t opcode) {
  return opcode == MLX5_OPCODE_RDMA_WRITE || opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
}
constexpr bool isAtomic(uint8_t opcode) { return opcode == MLX5_OPCODE_ATOMIC_FA || opcode == MLX5_OPCODE_ATOMIC_CS; }

/// A work request of either kind of queue.
struct Request {
  uint64_t id;  ///< The wr_id, or a direct entry's first basic block.
  uint64_t localAddress, remoteAddress;
  uint64_t operand, compare;
  uint64_t dcKey;
  const std::byte* inlineData;
  Destination destination;
  uint32_t lkey, rkey, length, immediate;
  uint32_t bytesPlaced;  ///< Of a read or an atomic.
  ibv_wc_status status;
  uint8_t opcode;  ///< MLX5_OPCODE_*
  uint8_t blocks;  ///< Of a direct entry.
  int64_t postTime;
  uint64_t roundTrip;  ///< Which of its queue pair's it left in.
  bool signalled, fenced;
  bool finished;
};

/// A send queue that the program writes itself. Positions count basic blocks, and never wrap.
struct DirectQueue {
  ThreadDomain* threadDomain = nullptr;
  Memory entries;
  uint64_t lastDoorbell = 0;
  uint64_t fetched = 0;
  uint64_t released = 0;  ///< By a completion that has been written.
  bool abandoned = false;
  std::unique_ptr<std::byte[]> copy;   ///< As fetched, with a spare block for an entry that wraps.
  std::unique_ptr<uint16_t[]> shapes;  ///< Opcode and size by 16-bit index, because a doorbell may come late.
};

enum class QpKind { Reliable, Initiator, Target };

struct Qp : ibv_qp {
  QpKind kind;
  uint32_t id;         ///< Unlike the number, never used again.
  uint32_t number;     ///< A target's qp_num shows it only from RTR on.
  ibv_qp_state phase;  ///< As the NIC has it: `state` follows only ibv_modify_qp.
  const Domain* protection;
  unsigned nicIndex;
  ibv_qp_cap granted;
  bool signalsAll, scattersToCqe;
  uint32_t sendBlocks, receiveSlots, receiveStride;
  QueueBuffer buffer, record;
  std::unique_ptr<DirectQueue> direct;

  // From ibv_modify_qp.
  uint8_t port, mtu, maxReadsAndAtomics, maxPeerReadsAndAtomics;
  uint8_t timeout, retries;
  uint16_t lid, pkey;
  unsigned access;
  uint32_t sendPsn, receivePsn;
  Destination peer;
  uint64_t dcKey;

  // Each request passes these counts from left to right.
  uint64_t posted, sent, retired, released;
  std::unique_ptr<Request[]> requests;
  uint32_t requestSlots;  ///< A power of two.
  std::unique_ptr<std::byte[]> inlineData;
  uint32_t bytesSent;     ///< Of the request that is next to be sent.
  uint64_t bytesAwaited;  ///< For reads and atomics.
  unsigned readsAndAtomicsAwaited;
  uint64_t roundTripsBegun, roundTripsEnded;
  bool halted;  ///< A request has failed, and waits for its turn to say so.
  int64_t sendTime, giveUpTime;
  std::optional<Reply> lateReply;  ///< A part of a read, which is placed after the next reply.
  std::vector<std::byte> lateData;

  uint64_t receivesPosted, receivesUsed, receivesReleased;
  std::unique_ptr<uint64_t[]> receiveIds;

  Request& request(uint64_t sequence) const { return requests[sequence & (requestSlots - 1)]; }
  Cq& sendCq() const { return *static_cast<Cq*>(send_cq); }
  Cq& receiveCq() const { return *static_cast<Cq*>(recv_cq); }
};

}  // namespace nic_model
