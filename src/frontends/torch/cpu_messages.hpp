#pragma once

#include <list>
#include <map>

#include "work.hpp"

namespace weft::pytorch {

/// Sends and receives on the CPU, which match by tag and may come from any source, as gloo's do.
///
/// A team's messages arrive in order, so each is a header and then the data. One that no receive wants yet is read into
/// a buffer, if a later one is wanted. A thread that waits for a receive reads for itself, so the time limit counts
/// from then, and the team knows whom it waits for. For the rest, senders announce each message on the bootstrap, and a
/// thread reads those that have been announced.
class CpuMessages : public std::enable_shared_from_this<CpuMessages> {
 public:
  static constexpr int kAnySource = -1;

  explicit CpuMessages(std::shared_ptr<Teams> teams) : teams_(std::move(teams)) {}

  /// Of the operation's one input or output.
  WorkPointer send(Operation operation, int peer, int64_t tag);
  WorkPointer recv(Operation operation, int peer, int64_t tag);

  bool isSending();
  bool isReceiving();
  /// Lets the sends finish. Receives that are still open fail.
  void close();

 private:
  class Receive;
  using ReceivePointer = c10::intrusive_ptr<Receive>;

  struct Header {
    int64_t tag;
    int64_t count;
    int64_t bytes;
    int64_t type;
  };

  /// A message that was read before its receive was posted.
  struct Unexpected {
    int peer;
    Header header;
    Tensor bytes;
  };

  struct Source {
    int64_t announced = 0;  ///< Less those that have been read, so it may be negative.
    bool isBeingRead = false;
  };

  void transfer(Collective kind, void* data, int64_t bytes, int peer);
  void listen(TcpBootstrap& bootstrap);
  void watchForLeavers(TcpBootstrap& bootstrap);
  void readAnnounced();
  void await(Receive& receive);
  /// The caller has set `isBeingRead`, which this clears.
  void readNext(int peer);
  void deliverOrKeep(Unexpected message);
  void deliver(Receive& receive, const Unexpected& message);
  void requireFit(const Receive& receive, int peer, const Header& header);
  void failReceives(const std::exception_ptr& error);
  // These need `mutex_`.
  ReceivePointer takeMatch(int peer, int64_t tag);
  std::optional<int> findAnnounced() const;
  void wakeReader(std::unique_lock<std::mutex>& lock);

  const std::shared_ptr<Teams> teams_;
  TaskQueue listener_;
  TaskQueue reader_;
  TaskQueue watcher_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int, TaskQueue> senders_;  ///< By peer.
  std::map<int, Source> sources_;
  std::list<ReceivePointer> posted_;
  std::list<Unexpected> unexpected_;
  std::shared_ptr<TcpBootstrap> listeningOn_;
  std::exception_ptr failure_;
};

/// A receive that has been posted.
class CpuMessages::Receive final : public Work {
 public:
  Receive(const std::shared_ptr<CpuMessages>& owner, Operation operation, int peer, int64_t tag)
      : Work(owner->teams_, std::move(operation)),
        peer(peer),
        tag(tag),
        data(dense(operation_.outputs.front())),
        owner_(owner) {}

  int sourceRank() const override { return source; }
  bool accepts(int sender) const { return peer == sender || peer == kAnySource; }

  const int peer;
  const int64_t tag;
  const Tensor data;
  std::atomic<int> source = kAnySource;  ///< Set under the owner's mutex, once a message matches.

 private:
  void awaitHost() override {
    owner_->await(*this);
    Work::awaitHost();
  }

  const std::shared_ptr<CpuMessages> owner_;
};

}  // namespace weft::pytorch
