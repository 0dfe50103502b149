#pragma once

#include <deque>

#include "array.hpp"
#include "waiting.hpp"

namespace weft::python {

/// The arrays of one call, and what they mean to the team.
struct Operands {
  Array in;
  Array out;
  const void* from = nullptr;
  void* to = nullptr;
  size_t count = 0;
  DataType type{};
  ReduceOp op{};
  Stream stream{};
  /// The arrays' library does not know of the stream, and might reuse their memory before the call has run.
  bool isForeignStream = false;
};

/// What a call asks of its arrays.
struct Form {
  enum class Size { Unused, OnePart, PartForEach, Any };

  Size in;
  Size out;
  bool mayBeInPlace = false;  ///< Without an output, the input is that too.
  bool isMessage = false;
};

/// Makes a team's calls for Python, at once or as a batch. Everything here runs under the GIL.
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
    const Turn turn(*this);
    return waitOn(used, [&] { return work(used); });
  }

  /// For all that may reject a call's arguments, so that the team counts the call.
  template <class Read>
  auto readArguments(bool isMessage, Read read) {
    try {
      return read();
    } catch (...) {
      noteRejected(isMessage ? 0 : 1);
      throw;
    }
  }

  /// `prepare` gives the operands, and `start` takes them with the team.
  template <class Prepare, class Start>
  void call(bool isMessage, Prepare prepare, Start start) {
    Operands operands = readArguments(isMessage, prepare);
    if (marks_.empty()) return launch([&](Team& team) { start(team, operands); }, [&] { keepWhileInUse(operands); });
    pending_.push_back({std::move(operands), std::move(start), isMessage});
  }

  /// `op` is null for a call that only moves.
  Operands operandsOf(Form form, ArrayArgument in, ArrayArgument out, OpArgument op, StreamArgument stream);

  void openBatch();
  void closeBatch(bool isDropped);

 private:
  struct Pending {
    Operands operands;
    std::function<void(Team&, const Operands&)> start;
    bool isMessage;
  };

  struct InUse {
    Operands operands;
    std::function<bool()> isFinished;
  };

  /// Without the GIL, nothing else keeps a second thread out.
  class Turn {
   public:
    explicit Turn(Caller& caller);
    ~Turn() { caller_.isBusy_ = false; }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    Caller& caller_;
  };

  /// Runs `keep` even if `start` throws, since a call that fails has queued the kernel that fills its output.
  template <class Start, class Keep>
  void launch(Start start, Keep keep) {
    try {
      use(start);
    } catch (const Error&) {
      if (team_) keep();
      throw;
    }
    keep();
  }

  void noteRejected(size_t collectives);
  /// After their call has been started. It also drops the arrays of earlier calls that have finished.
  void keepWhileInUse(Operands& operands);

  Team team_;
  bool isBusy_ = false;
  std::vector<Pending> pending_;
  std::deque<InUse> inUse_;
  std::vector<size_t> marks_;  ///< Where the calls of each open batch begin.
};

}  // namespace weft::python
