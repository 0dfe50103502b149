#pragma once

#include "algorithms/device/signature.hpp"
#include "algorithms/hierarchical/steps.hpp"
#include "diagnostics/trace/track.hpp"

namespace weft::detail {

/// Shows a team's calls in the trace and to a profiler. The caller's thread uses it, except for `noteFault`.
class Observer {
 public:
  /// The calls are under way for as long as it lives.
  class Span {
   public:
    ~Span();
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;

   private:
    friend Observer;
    Span(Observer& observer, size_t depth) : observer_(observer), depth_(depth) {}

    Observer& observer_;
    const size_t depth_;
  };

  /// Null if there is neither a trace nor a profiler. Throws as `Track::open` does.
  static std::unique_ptr<Observer> open(const TeamHeading& team, int rank, Duration timeout);

  explicit Observer(std::unique_ptr<Track> track);

  /// `parts` are the messages of an all-to-all of different sizes.
  [[nodiscard]] Span collective(uint64_t signature, uint64_t number, std::span<const Transfer> parts = {});
  /// Those of one batch, which travel at once.
  [[nodiscard]] Span messages(std::span<const Transfer> transfers);
  void noteFault(const Fault& fault) const;

 private:
  /// `peer` is -1 for a collective.
  void show(const CallFacts& call, uint64_t number, int peer, bool lasts);

  const std::unique_ptr<Track> track_;  ///< May be null.
  const bool isProfiled_;
  /// By peer and direction, so that a send and its receive get the same number.
  std::map<std::pair<int, bool>, uint64_t> messageCounts_;
};

}  // namespace weft::detail
