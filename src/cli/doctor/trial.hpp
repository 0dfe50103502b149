#pragma once

#include <deque>
#include <weft/buffer.hpp>

#include "cli/doctor/company.hpp"

namespace weft::cli::checkup {

/// Forms a team as a job would, notes the transport to each peer, and tries each kind with checked transfers.
class Trial {
 public:
  Trial(const Company& company, const TeamOptions& options, Record& record);

  /// Collective. What goes wrong goes into the record.
  void run();
  /// Whether large messages within a host took two copies, for want of cross-memory attach.
  bool lackedCrossMemoryAttach() const { return lackedCrossMemoryAttach_; }

 private:
  using Kind = detail::PairTransport::Kind;

  /// Collective. False if it failed on any rank.
  bool formTeam();
  std::vector<int> choosePartners(Kind kind) const;
  /// Throws if it fails, or if a byte is wrong.
  void exchangeWith(const std::vector<int>& partners);
  void recordPairs(Kind kind, const std::vector<int>& tried, const std::string& error);

  const Company& company_;
  const TeamOptions options_;
  const std::string device_;  ///< "cpu" or "gpu".
  Record& record_;
  std::deque<Buffer> buffers_;  ///< They outlive the team, whose kernels may go on after an error.
  Team team_;
  std::map<int, detail::PairTransport> transports_;  ///< By peer.
  bool lackedCrossMemoryAttach_ = false;
};

}  // namespace weft::cli::checkup
