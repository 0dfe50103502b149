#pragma once

#include <map>
#include <set>

#include "gpu_work.hpp"

namespace weft::pytorch {

using Job = std::function<void(Calls&)>;

/// A group's calls on its GPU.
///
/// The group's team forms at its first collective, or when the program names the device, since only then is every rank
/// sure to take part. Two ranks that exchange a message before that get a small team of their own, and keep it.
class GpuCalls {
 public:
  struct Message {
    Tensor tensor;
    int peer;
    bool sends;
  };

  explicit GpuCalls(std::shared_ptr<Teams> teams) : teams_(std::move(teams)) {}

  /// Collective.
  void connect(c10::Device device);
  WorkPointer runCollective(Operation operation, const Job& job);
  /// Runs beside all calls but the messages of its peer and direction.
  WorkPointer runMessage(Operation operation, const Message& message);
  /// Starts them at once, and adds them to `batch`.
  void runBatch(const std::vector<Message>& messages, BatchWork& batch);

  /// Waits on the host for the collectives, and for the caller's stream.
  void drain(Milliseconds limit);
  /// Whether a pair's team is forming, or calls wait for that.
  bool isForming();
  /// Whether anything is under way that peers may wait for, which a receive is not.
  bool isSending();
  /// Lets the launches finish.
  void closeQueues();
  /// After the teams' calls have.
  void close();

 private:
  /// A team, and its calls in order.
  struct Route {
    TaskQueue queue;
    size_t team = 0;  ///< Its index in `Teams`. The queue orders this and the next.
    std::exception_ptr failure;
    std::atomic<bool> hasSent = false;
  };

  static constexpr int kCollectives = -1;
  static int keyOf(const Message& message) { return 2 * message.peer + (message.sends ? 1 : 0); }

  // These four need `mutex_`.
  void admit(c10::Device device);
  Route& groupRoute();
  Route& routeTo(int peer);
  c10::Stream streamFor(int key);

  Team teamOf(const Route& route) const;
  void addMessage(Calls& calls, const Route& route, const Message& message) const;
  void launch(GpuWork& work, const Route& route, const Job& job);

  const std::shared_ptr<Teams> teams_;
  const std::shared_ptr<GpuResources> resources_ = std::make_shared<GpuResources>();
  Route group_;
  std::atomic<bool> hasGroupTeam_ = false;

  std::recursive_mutex mutex_;
  std::optional<c10::Device> device_;
  std::map<int, Route> pairs_;
  std::set<int> earlyPeers_;  ///< Those that began a pair's team with this rank before the group's formed.
  std::map<int, c10::Stream> streams_;
  std::optional<c10::Stream> latestCallers_;  ///< Of a collective.
};

}  // namespace weft::pytorch
