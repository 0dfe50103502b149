#include "team/problem.hpp"

#include <array>
#include <ostream>

#include "support/oracle.hpp"

namespace weft::test {

namespace {

/// Where an `allToAllV` has the part that goes from one rank to another, in the input and in the output.
std::pair<ElementRange, ElementRange> unevenPart(const Problem& problem, int from, int to, int ranks) {
  const uint64_t mixed = (uint64_t{1} + from + uint64_t{131} * to + uint64_t{17} * problem.root) * 0x9e3779b97f4a7c15;
  const uint64_t kind = mixed >> 62U;
  const size_t count = kind == 0 ? 0 : kind == 1 ? problem.count : (mixed >> 16U) % (problem.count + 1);
  return {{(ranks - 1 - to) * problem.count, count}, {1 + from * (problem.count + 2), count}};
}

}  // namespace

const std::vector<Call>& allCalls() {
  using enum Call;
  static const std::vector kCalls{AllReduce, ReduceScatter, Reduce,    AllGather, AllToAll, Broadcast,
                                  Gather,    Scatter,       AllToAllV, Shift,     Send,     Barrier};
  return kCalls;
}

size_t Problem::parts(int ranks) const {
  using enum Call;
  const bool oneForEach = call == ReduceScatter || call == AllGather || call == AllToAll || call == Gather ||
                          call == Scatter || call == AllToAllV;
  return oneForEach ? ranks : 1;
}

const char* nameOf(Call call) {
  constexpr std::array kNames{"allReduce", "reduceScatter", "reduce",    "allGather", "allToAll", "broadcast",
                              "gather",    "scatter",       "allToAllV", "shift",     "send",     "barrier"};
  return kNames[static_cast<size_t>(call)];
}

std::ostream& operator<<(std::ostream& out, const Problem& problem) {
  out << nameOf(problem.call) << " of " << problem.count << " x " << problem.type;
  if (problem.reduces()) out << ", " << problem.op;
  return out << ", root " << problem.root << ", offsets " << problem.inOffset << " and " << problem.outOffset
             << (problem.inPlace ? ", in place" : "") << ", seed " << problem.seed;
}

Role::Role(const Problem& problem, int rank, int ranks) {
  const size_t count = problem.count;
  const size_t widest = problem.widest(ranks);
  const bool isRoot = rank == problem.root;
  const auto takeOne = [&](int from, size_t offset) { outCount = count, pieces.push_back({0, count, from, offset}); };
  const auto takeFromEach = [&](size_t offset) {
    outCount = widest;
    for (int from = 0; from < ranks; ++from) pieces.push_back({from * count, count, from, offset});
  };
  switch (problem.call) {
    case Call::AllReduce:
    case Call::Reduce:
      inCount = count;
      if (isRoot || problem.call == Call::AllReduce) takeOne(kReduction, 0);
      break;
    case Call::ReduceScatter:
      inCount = widest;
      takeOne(kReduction, rank * count);
      break;
    case Call::AllGather:
    case Call::Gather:
      inCount = count;
      if (isRoot || problem.call == Call::AllGather) takeFromEach(0);
      break;
    case Call::AllToAll:
      inCount = widest;
      takeFromEach(rank * count);
      break;
    case Call::Broadcast:
    case Call::Scatter:
      inCount = isRoot ? widest : 0;
      takeOne(problem.root, problem.call == Call::Scatter ? rank * count : 0);
      break;
    case Call::AllToAllV:
      inCount = outCount = widest;
      for (int from = 0; from < ranks; ++from) {
        const auto [sent, received] = unevenPart(problem, from, rank, ranks);
        pieces.push_back({received.offset, received.count, from, sent.offset});
      }
      break;
    case Call::Shift:
      inCount = count;
      takeOne((rank + ranks - problem.root) % ranks, 0);
      break;
    case Call::Send:
      inCount = isRoot ? count : 0;
      if (!isRoot && rank == (problem.root + 1) % ranks) takeOne(problem.root, 0);
      break;
    case Call::Barrier:
      break;
  }
}

std::optional<uint64_t> scalarOf(const Problem& problem, int rank) {
  if (!problem.scales || rank == 1) return std::nullopt;
  uint64_t bits = 3 + rank;
  if (problem.type > DataType::UInt64) {
    std::memcpy(&bits, floatsOf({0.3 + rank}, problem.type).data(), sizeOf(problem.type));
  }
  return bits;
}

void makeCall(Team& team, const Problem& problem, const void* in, void* out, Stream stream) {
  const size_t count = problem.count;
  const DataType type = problem.type;
  const int root = problem.root;
  const int rank = team.rank();
  const int ranks = team.size();
  if (const std::optional<uint64_t> bits = scalarOf(problem, rank)) {
    const auto collective = static_cast<Collective>(problem.call);  // The three that reduce come first in both.
    team.submit({{collective, in, out, count, type, problem.op, root, stream, Scalar{nullptr, *bits}}},
                {.isAsync = false});
    return;
  }
  switch (problem.call) {
    case Call::AllReduce:
      return team.allReduce(in, out, count, type, problem.op, stream);
    case Call::ReduceScatter:
      return team.reduceScatter(in, out, count, type, problem.op, stream);
    case Call::Reduce:
      return team.reduce(in, out, count, type, problem.op, root, stream);
    case Call::AllGather:
      return team.allGather(in, out, count, type, stream);
    case Call::AllToAll:
      return team.allToAll(in, out, count, type, stream);
    case Call::Broadcast:
      return team.broadcast(in, out, count, type, root, stream);
    case Call::Gather:
      return team.gather(in, out, count, type, root, stream);
    case Call::Scatter:
      return team.scatter(in, out, count, type, root, stream);
    case Call::AllToAllV: {
      std::vector<ElementRange> sent(ranks);
      std::vector<ElementRange> received(ranks);
      for (int peer = 0; peer < ranks; ++peer) {
        sent[peer] = unevenPart(problem, rank, peer, ranks).first;
        received[peer] = unevenPart(problem, peer, rank, ranks).second;
      }
      return team.allToAllV(in, sent, out, received, type, stream);
    }
    case Call::Shift:
      return team.batch([&] {
        team.send(in, count, type, (rank + root) % ranks, stream);
        team.recv(out, count, type, (rank + ranks - root) % ranks, stream);
      });
    case Call::Send:
      if (ranks > 1 && rank == root) team.send(in, count, type, (root + 1) % ranks, stream);
      if (ranks > 1 && rank == (root + 1) % ranks) team.recv(out, count, type, root, stream);
      return;
    case Call::Barrier:
      return team.barrier(stream);
  }
}

}  // namespace weft::test
