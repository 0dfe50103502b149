#pragma once

// A call that all ranks of a team make, and where the manual says that each element of its result comes from.

#include <vector>
#include <weft/team.hpp>

namespace weft::test {

enum class Call {
  AllReduce,
  ReduceScatter,
  Reduce,
  AllGather,
  AllToAll,
  Broadcast,
  Gather,
  Scatter,
  AllToAllV,  ///< Parts of up to `count` elements, with gaps between them. `root` picks their lengths.
  Shift,      ///< A batch in which each rank sends to the one `root` further on.
  Send,       ///< `root` sends to the next rank, and the others do nothing.
  Barrier,
};

const std::vector<Call>& allCalls();
const char* nameOf(Call call);

/// All ranks give the same, but for the offsets and `inPlace`.
struct Problem {
  size_t count;
  DataType type = DataType::Float16;
  ReduceOp op = ReduceOp::Sum;
  size_t inOffset = 0;  ///< In bytes.
  size_t outOffset = 0;
  bool inPlace = false;
  uint64_t seed = 0;  ///< Picks the inputs. If it is odd, a buffer that a rank does not use is null.
  Call call = Call::AllReduce;
  int root = 0;
  bool scales = false;  ///< All ranks but the second multiply their input by `scalarOf`.

  bool reduces() const { return call <= Call::Reduce; }
  bool hasRoot() const { return call == Call::Reduce || (call >= Call::Broadcast && call <= Call::Scatter); }
  /// How many times `count` elements the largest buffer holds.
  size_t parts(int ranks) const;
  /// No rank's buffer has more elements.
  size_t widest(int ranks) const { return parts(ranks) * (call == Call::AllToAllV ? count + 2 : count); }
};

std::ostream& operator<<(std::ostream& out, const Problem& problem);

/// One rank's view of a problem, in elements.
struct Role {
  static constexpr int kReduction = -1;

  /// `count` elements at `at` of the output are those at `offset` of the input of rank `from`.
  struct Piece {
    size_t at;
    size_t count;
    int from;
    size_t offset;
  };

  Role(const Problem& problem, int rank, int ranks);

  size_t inCount = 0;
  size_t outCount = 0;
  std::vector<Piece> pieces;
};

/// The bits of one element, or nothing.
std::optional<uint64_t> scalarOf(const Problem& problem, int rank);

void makeCall(Team& team, const Problem& problem, const void* in, void* out, Stream stream);

}  // namespace weft::test
