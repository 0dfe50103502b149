#pragma once

#include <weft/rms_norm.hpp>

#include "diagnostics/status/journal.hpp"
#include "team/calls/team_launcher.hpp"

namespace weft::detail {

class Observer;

/// Checked calls that have yet to be started.
class Batch {
 public:
  /// Sends and receives, whose streams may differ.
  struct Messages {
    Transfers transfers;
    std::vector<Stream> streams;

    /// The call is a send or a receive; `sentAs` and `calledAs` name it to the peer and in errors.
    void add(const CheckedCall& call, Collective sentAs, Collective calledAs);
    /// Throws unless those of `rank` with itself pair up.
    void checkOwn(int rank) const;
    /// Throws if one that is received overlaps any other.
    void checkDisjoint() const;
  };

  struct Entry {
    CheckedCall call;
    Algorithm* algorithm;
    Messages messages;  ///< Of an all-to-all of different sizes.
    std::optional<RmsNorm> norm{};
  };

  /// How much it holds, so that what is added later can be dropped.
  struct Mark {
    size_t collectives;
    size_t transfers;
  };

  void add(Entry entry) { collectives_.push_back(std::move(entry)); }
  Messages& messages() { return messages_; }
  Mark mark() const { return {collectives_.size(), messages_.streams.size()}; }
  /// Returns the number of collectives that it drops.
  size_t dropSince(Mark mark);
  void noteIn(Journal& journal) const;
  /// The stream in which its last kernel is launched.
  Stream lastStream() const;
  /// Sets `queues` to those that it is ordered in, in a team with independent messages.
  void listQueues(std::vector<int>& queues) const;

  /// Leaves it empty, unless a kernel cannot be launched; that is a fault if others have been, or unless it
  /// `canReject`. After any other fault it goes on, to poison all outputs, and then throws. `observer` may be null;
  /// `lastNumber` is for that, and is the number of the batch's last collective.
  void start(const TeamParts& team, QueueList queues, Observer* observer, uint64_t lastNumber, bool canReject);

 private:
  std::vector<Entry> collectives_;
  Messages messages_{{{}, PipeKind::Message}, {}};
};

}  // namespace weft::detail
