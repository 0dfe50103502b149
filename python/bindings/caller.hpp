#pragma once

#include <deque>
#include <span>

#include "array.hpp"
#include "rms_norm.hpp"
#include "waiting.hpp"

namespace weft::python {

/// The arrays of one call, and what they mean to the team.
struct Operands {
  Array in;
  Array out;
  Array scalar;
  std::unique_ptr<std::array<std::vector<ElementRange>, 2>> ranges;  ///< Of an all-to-all of different sizes.
  std::unique_ptr<NormOperands> norm;
  TeamCall call;
  /// The arrays' library does not know of the stream, and might reuse their memory before the call has run.
  bool isForeignStream = false;
};

/// A call as Python gives it. `op` is null for one that only moves.
struct Arguments {
  Collective collective;
  ArrayArgument in = nb::none();
  ArrayArgument out = nb::none();
  StreamArgument stream = nb::none();
  RankArgument root = {};
  OpArgument op = {};
  ArrayArgument scalar = nb::none();
  RangesArgument sent = {};
  RangesArgument received = {};
  const NormArguments* norm = nullptr;
};

/// Submits a team's calls for Python, at once or as a batch, and keeps their arrays meanwhile. Everything here runs
/// under the GIL.
class Caller {
 public:
  explicit Caller(Team team);
  /// Only for one that has made no call.
  Caller(Caller&& other) noexcept : Caller(std::move(other.team_)) {}
  ~Caller();

  /// For when Python has ended, which does not collect every object. Lets the open calls of those teams finish.
  static void finishAll();

  /// Throws once it is closed.
  Team& team();
  void close();

  /// Runs a method of the team that may wait.
  template <class Work>
  auto use(Work work) {
    Team& used = team();
    const BusyGuard busy(*this);
    return waitOn(used, [&] { return work(used); });
  }

  void submit(const Arguments& arguments);
  void openBatch();
  void closeBatch(bool isDropped);

 private:
  struct InUse {
    Operands operands;
    std::function<bool()> isFinished;
  };

  /// Without the GIL, nothing else keeps a second thread out.
  class BusyGuard {
   public:
    explicit BusyGuard(Caller& caller);
    ~BusyGuard() { caller_.isBusy_ = false; }
    BusyGuard(const BusyGuard&) = delete;
    BusyGuard& operator=(const BusyGuard&) = delete;

   private:
    Caller& caller_;
  };

  Operands operandsOf(const Arguments& arguments);
  void start(std::span<Operands> calls);
  void noteRejected(size_t collectives);
  /// After their call has been started. It also drops the arrays of earlier calls that have finished.
  void keepWhileInUse(Operands& operands);

  Team team_;
  bool isBusy_ = false;
  std::vector<Operands> pending_;
  std::deque<InUse> inUse_;
  std::vector<size_t> marks_;  ///< Where the calls of each open batch begin.
};

}  // namespace weft::python
