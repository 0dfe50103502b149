#pragma once

#include "transport/carrier.hpp"
#include "transport/ib/ib_peer.hpp"

namespace weft::detail::ib {

/// Turns operations into requests of the NIC, and keeps those for which its queues have no room yet. One thread calls
/// it at a time.
class Poster {
 public:
  static constexpr Ticket kNone = UINT64_MAX;

  /// An operation's two memories, as one rail knows them.
  struct Keys {
    MemoryKey remote;
    MemoryKey local;  ///< For a store to a GPU, the peer's sink instead.
  };

  /// Posts on all of the connection's rails. Its first queue may also carry a stream.
  explicit Poster(IbPeer& ibPeer) : ibPeer_(ibPeer) {}
  /// Has a queue pair of its own on that rail, which its calls know as the first and only one.
  Poster(IbPeer& ibPeer, size_t rail) : ibPeer_(ibPeer), onlyRail_(rail) {}

  /// The connection's number for one of its rails.
  size_t railAt(size_t index) const { return onlyRail_.value_or(index); }

  /// Opens a rail, over several calls. Throws if it is not the connection's first, and does not reach the peer.
  bool isOpen(size_t index);
  const std::shared_ptr<SendQueue>& firstQueue() const { return rails_[0].queue; }

  bool hasRoom() const;
  /// A transfer is spread over as many rails as have keys, between all before and all after it.
  void start(const Operation& operation, std::span<const Keys> keys, Ticket ticket);
  /// An operation that settles the completed writes of this NIC's other queues to the sink's place.
  void settle(const MemoryKey& sink, Ticket ticket);
  /// Ends a batch, whose operations complete together.
  void dispatch();
  /// Whether a message that is added to the first queue now arrives after all that has been started.
  bool isAheadOfMessages();

  /// Posts what had to wait.
  Flow advance();
  bool hasBacklog() const { return !backlog_.empty(); }
  Ticket oldestUnfinished();
  void stop();

 private:
  struct Rail {
    std::shared_ptr<SendQueue> queue;
    Pending<PairAddress> remote;
    /// Set while a further rail has yet to show that it reaches the peer. Its queue's failure is then no fault.
    std::shared_ptr<std::atomic<bool>> isOnTrial;
    std::optional<Deadline> trial;
    bool isOpen = false;
  };

  struct Batch {
    Ticket first;
    uint64_t gpusReadInto = 0;  ///< A bit for each.
    uint64_t end = UINT64_MAX;  ///< The first queue's count of requests, once it has all of them.
  };

  struct Step {
    enum class Kind : uint8_t { Add, Barrier, EndBatch };

    Kind kind;
    uint8_t rail = 0;
    Work work{};
    Batch* batch = nullptr;
  };

  /// Writes on the first rail that no read or atomic in their place has followed.
  struct Unsettled {
    MemoryPlace place;
    Work probe;
    Ticket ticket;
  };

  static bool hasPassedTrial(Rail& rail, const Port& port);
  /// Returns a probe of the last byte.
  Work transfer(const Operation& operation, const Keys& keys, size_t rail, uint64_t skipped, uint64_t bytes);
  void changeWord(const Operation& operation, const MemoryKey& key);
  void settleUnlessIn(std::optional<MemoryPlace> place);
  void take(Step step, const char* payload = nullptr);
  bool tryStep(const Step& step);

  IbPeer& ibPeer_;
  const std::optional<size_t> onlyRail_;
  std::array<Rail, kMaxRails> rails_;
  RecyclingQueue<Batch> batches_;
  bool isBatchOpen_ = false;
  RecyclingQueue<Step> backlog_;
  std::optional<Unsettled> unsettled_;
};

}  // namespace weft::detail::ib
