#pragma once

#include <memory>
#include <vector>

#include "base/serialization.hpp"

namespace weft::detail {

/// A longer name is cut.
inline constexpr size_t kMaxTeamNameBytes = 63;

/// Who a rank is, in every team that it joins.
struct ProcessIdentity {
  uint64_t key = 0;      ///< Random, and different for each process.
  int32_t jobRank = -1;  ///< Negative if it is not known.
  int32_t process = 0;
  std::string host{};

  void write(Writer& writer) const { writer.put(key).put(jobRank).put(process).putBytes(host); }
  static ProcessIdentity read(Reader& reader) {
    return {reader.get<uint64_t>(), reader.get<int32_t>(), reader.get<int32_t>(), printable(reader.getString(64))};
  }
};

/// What errors, the log, `weft status` and traces call a team and its ranks. Ranks go by their numbers in the job, if
/// all have one and no two are equal, and else by those in the team. Copies share the list.
class RankNames {
 public:
  /// Knows only the numbers in the team.
  RankNames() = default;
  /// `team` is empty for a bootstrap.
  RankNames(std::string team, std::vector<ProcessIdentity> ranks);

  const std::string& team() const { return team_; }
  /// With the number that the rank goes by.
  ProcessIdentity identityOf(int rank) const;
  int numberOf(int rank) const { return knows(rank) ? (*ranks_)[rank].jobRank : rank; }
  /// "rank 3", and "rank 3 (process 1234 on node7)".
  std::string of(int rank) const { return text("rank {}", numberOf(rank)); }
  std::string describe(int rank) const;
  /// Adds the team's name to the message, and the process of `subject`, which may be -1. It does so only once.
  Fault attribute(Fault fault, int subject) const;

 private:
  bool knows(int rank) const { return ranks_ && rank >= 0 && rank < std::ssize(*ranks_); }

  std::string team_;
  std::shared_ptr<const std::vector<ProcessIdentity>> ranks_;
};

/// Logs a fault that `finder` has learnt of. A process that fails takes all its teams along, and gets one line.
void logFault(std::string_view finder, const Fault& fault);

}  // namespace weft::detail
