#pragma once

#include "base/recycling.hpp"
#include "transport/ib/verbs/pending_writes.hpp"
#include "transport/ib/verbs/queue_pair.hpp"
#include "transport/ib/verbs/registration.hpp"
#include "transport/ib/verbs/verbs.hpp"

namespace weft::detail::ib {

/// One request of a queue pair.
struct Work {
  enum class Kind : uint8_t {
    Write,
    Read,
    Probe,   ///< Reads a byte, which the peer's NIC can do only once earlier writes to that place have landed.
    Store,   ///< Writes `value`, once earlier probes are done.
    Signal,  ///< Adds `value`. What follows may overtake it.
    FetchAdd,
    CompareSwap,
    Message,  ///< A write that also makes a completion at the peer, with `value` in it.
    Credit,   ///< Writes `value`, in no order with anything but other credits.
  };

  Kind kind;
  uint32_t bytes = sizeof(uint64_t);
  uint64_t remote = 0;
  uint32_t remoteKey = 0;
  uint32_t localKey = 0;
  uint64_t local = 0;
  const char* readable = nullptr;  ///< A write's bytes, if the CPU can read them.
  uint64_t value = 0;
  uint64_t expected = 0;
  std::shared_ptr<uint64_t> result{};
};

/// Chains requests, posts each chain with one completion, and fences those that could overtake what they must follow.
/// A NIC may place data out of order, which no fence prevents, so a request is held back until earlier ones that write
/// the same bytes are complete. Any thread may call it.
class SendQueue {
 public:
  struct Limits {
    QueuePair::Shape shape;
    uint32_t chain;
    uint32_t completionsPerPoll;
  };

  /// `onFailure` is told of the first failure, under the queue's lock.
  SendQueue(const Port& port, Limits limits, std::function<void(const Failure&)> onFailure = nullptr);

  QueuePair& pair() { return pair_; }

  /// False if there is no room for now, or it is held back, or the queue has failed. It may lie still until `post`.
  bool tryAdd(const Work& work);
  void post();
  /// These count requests. Nothing completes after a failure.
  uint64_t added();
  uint64_t completed();
  bool hasFailed() const { return failed_; }
  std::optional<Failure> failure();
  /// For a pair whose receives have failed. Then so has this queue, even if it has no completion that says why.
  void noteBreak();
  /// Afterwards it touches no memory, and counts as failed.
  void halt();

 private:
  struct Link {
    ibv_send_wr request;
    ibv_sge piece;
    std::array<char, QueuePair::kInlineBytes> inlined;
  };

  struct Result {
    uint64_t count;
    std::shared_ptr<uint64_t> to;
  };

  bool hasRoomFor(const Work& work) const;
  uint64_t latestConflict(const Work& work) const;
  bool isHeldBack(const Work& work);
  void fill(Link& link, const Work& work);
  void postChain();
  void poll();
  void fail(const Failure& failure);

  std::mutex mutex_;
  NicBuffer words_;  ///< One for each request with a result, in turn, and one for what nobody reads.
  QueuePair pair_;
  const std::function<void(const Failure&)> onFailure_;

  std::vector<Link> chain_;
  size_t chained_ = 0;
  std::vector<ibv_wc> polled_;
  RecyclingQueue<Result> results_;
  uint64_t wordsUsed_ = 0;
  PendingWrites remoteWrites_;
  PendingWrites localWrites_;  ///< By reads.

  uint64_t added_ = 0;
  uint64_t completed_ = 0;
  uint64_t lastRead_ = 0;
  unsigned unfenced_ = 0;  ///< A bit for each kind that has been added since the last fence.
  std::optional<Failure> failure_;
  std::atomic<bool> failed_ = false;  ///< Orders nothing.
};

}  // namespace weft::detail::ib
