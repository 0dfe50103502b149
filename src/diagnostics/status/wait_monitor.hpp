#pragma once

#include "bootstrap/mesh.hpp"
#include "diagnostics/status/journal.hpp"
#include "fault/fault_domain.hpp"
#include "membership/membership.hpp"

namespace weft::detail {

/// Tells a late rank from a deadlock, for a team whose waits have no time limit. It lives on the service thread.
///
/// A rank in a long wait opens a link to each rank that it waits for. One that waits for nobody sends a notice on those
/// links now and then, and one that waits passes on the notices that it gets. So a wait that ends at a late rank
/// learns that rank's name, and a wait that gets no notice for the time limit depends only on other waits.
class WaitMonitor final : private Link::Owner {
 public:
  /// All outlive it.
  WaitMonitor(const Membership& membership, Mesh& mesh, FaultDomain& domain, const Journal& journal, Device device);
  ~WaitMonitor() override;

 private:
  struct Wait {
    int peer;
    Duration duration;
    std::string call;
  };

  /// Says that a rank is in no long wait.
  struct Notice {
    Token sender;
    uint64_t number;   ///< Rises with each of the sender's, so that none goes round a cycle twice.
    std::string name;  ///< Empty unless it is sure to be the late one.
  };

  void askWaits();
  void review();
  std::vector<Wait> collectWaits();
  void linkToAwaited();
  void notifyWaiters();
  /// Whether the other team, which has no long wait, would make its next call only after a wait here.
  bool holdsUp(const WaitMonitor& other) const;
  void take(const Notice& notice);
  void send(const Notice& notice);
  std::string describeWait() const;
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;

  const Membership& membership_;
  Mesh& mesh_;
  FaultDomain& domain_;
  const Journal& journal_;
  const Device device_;
  const Duration limit_;
  const Duration period_;
  const Token handlerId_;
  const std::string name_;
  const LinkOptions linkOptions_;
  const std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  const std::shared_ptr<Service> service_ = Service::shared();

  EventLoop::TimerId timer_;
  std::shared_ptr<const uint64_t> query_;
  std::vector<Wait> waits_;  ///< The long ones, the longest first.
  bool isWaiting_ = false;   ///< Also in a wait that is not yet long.
  bool wasIdle_ = false;     ///< At the last review, while others waited for this rank.
  bool hasMissedAnswer_ = false;
  bool hasLogged_ = false;
  /// Reviews since the last notice. They are counted, so that a job that was stopped as a whole is not late.
  int64_t silentReviews_ = 0;
  uint64_t noticesMade_ = 0;
  std::map<Token, uint64_t> latestBySender_;
  Deadline nextForwarding_{Duration::zero()};
  std::map<int, std::shared_ptr<Link>> toAwaited_;
  std::map<Link*, std::shared_ptr<Link>> fromWaiters_;
};

}  // namespace weft::detail
