#pragma once

#include "diagnostics/status/journal.hpp"
#include "team/calls/dispatcher.hpp"

namespace weft::detail {

class Observer;

/// Checked calls that have yet to be started.
class Batch {
 public:
  /// Sends and receives, whose streams may differ.
  struct Messages {
    std::vector<Transfer> transfers;
    std::vector<Stream> streams;

    /// The call is a send or a receive; `sentAs` and `calledAs` name it to the peer and in errors.
    void add(const CheckedCall& call, Collective sentAs, Collective calledAs);
    /// Throws unless those of `rank` with itself pair up.
    void checkOwn(int rank) const;
    /// Throws if one that is received overlaps any other.
    void checkDisjoint() const;
  };

  /// An all-to-all of different sizes is a barrier, which checks the call, and then messages.
  struct Entry {
    CheckedCall call;
    Messages messages;
  };

  /// How much it holds, so that what is added later can be dropped.
  struct Mark {
    size_t collectives;
    size_t transfers;
  };

  void add(Entry entry) { collectives_.push_back(std::move(entry)); }
  Messages& messages() { return messages_; }
  Mark mark() const { return {collectives_.size(), messages_.transfers.size()}; }
  /// Returns the number of collectives that it drops.
  size_t dropSince(Mark mark);
  void noteIn(Journal& journal) const;
  /// Leaves it empty, unless a step cannot be started; that is a fault if others have been. After any other fault it
  /// goes on, to poison all outputs, and then throws.
  void start(Dispatcher& dispatcher, Executor& executor, FaultDomain& domain);
  /// The same, and shows each call. `lastNumber` is that of its last collective.
  void start(Dispatcher& dispatcher, Executor& executor, FaultDomain& domain, Observer& observer, uint64_t lastNumber);

 private:
  template <class Audience>
  void startBefore(Audience& audience, uint64_t lastNumber, Dispatcher& dispatcher, Executor& executor,
                   FaultDomain& domain);

  std::vector<Entry> collectives_;
  Messages messages_;
};

}  // namespace weft::detail
