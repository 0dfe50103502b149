#pragma once

#include <weft/algorithm.hpp>

#include "algorithms/signature.hpp"
#include "diagnostics/trace/trace_file.hpp"

namespace weft::detail {

/// Shows a team's calls in the trace and to a profiler. Any thread may use it, but only one at a time has spans.
class Observer {
 public:
  /// The calls are under way for as long as it lives.
  class Span {
   public:
    Span() = default;
    ~Span() {
      if (depth_ > 0) observer_->end(depth_);
    }
    Span(const Span&) = delete;
    Span& operator=(const Span&) = delete;

   private:
    friend Observer;
    Observer* observer_ = nullptr;
    size_t depth_ = 0;
  };

  /// Null if there is neither a trace nor a profiler. Throws as `Track::open` does.
  static std::unique_ptr<Observer> open(const TeamHeading& team, int rank, const RankNames& names, Duration timeout);

  explicit Observer(std::unique_ptr<Track> track);

  /// `parts` are the messages of an all-to-all of different sizes.
  void showCollective(Span& span, uint64_t signature, uint64_t number, std::string_view algorithm = {},
                      std::span<const Transfer> parts = {});
  /// Those of one batch, which travel at once. Unless they `last`, they are instants.
  void showMessages(Span& span, std::span<const Transfer> transfers, bool last);
  void noteFault(const Fault& fault) const;

 private:
  /// `peer` is -1 for a collective.
  void show(const CallFacts& call, uint64_t number, int peer, std::string_view algorithm, bool lasts);
  void end(size_t depth);

  const std::unique_ptr<Track> track_;  ///< May be null.
  const bool isProfiled_;
  std::mutex mutex_;
  /// By peer and direction, so that a send and its receive get the same number.
  std::map<std::pair<int, bool>, uint64_t> messageCounts_;
};

}  // namespace weft::detail
