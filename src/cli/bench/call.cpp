#include "cli/bench/call.hpp"

namespace weft::cli {

namespace {

/// Float16 holds whole numbers up to 2,048, so a sum takes at most this many values below 128.
constexpr size_t kMostSummands = 16;

bool hasInputParts(Collective collective) {
  return collective == Collective::ReduceScatter || collective == Collective::AllToAll ||
         collective == Collective::Scatter;
}

/// In a larger team the ranks take turns to add something to a sum, by the element's place.
float inputAt(const Call& call, size_t rank, size_t index, uint32_t round) {
  const bool sums = call.collective == Collective::AllReduce || call.collective == Collective::ReduceScatter ||
                    call.collective == Collective::Reduce;
  const size_t turns = sums ? (call.ranks + kMostSummands - 1) / kMostSummands : 1;
  const size_t place = (index + round) % Pattern::kPeriod;
  return (rank + place) % turns == 0 ? static_cast<float>(place + rank % 64) : 0;
}

/// The sum of the inputs of the ranks `first` to `last`, from their element `from` on.
Pattern sumOf(const Call& call, int first, int last, size_t from, uint32_t round) {
  Pattern sum{0, call.count, {}};
  for (int rank = first; rank <= last; ++rank) {
    for (size_t i = 0; i < Pattern::kPeriod; ++i) sum.values[i] += inputAt(call, rank, from + i, round);
  }
  return sum;
}

}  // namespace

bool hasParts(Collective collective) {
  return hasInputParts(collective) || collective == Collective::AllGather || collective == Collective::Gather;
}

Pattern Call::input(uint32_t round) const {
  Pattern own = sumOf(*this, rank, rank, 0, round);
  if (hasInputParts(collective)) own.count *= ranks;
  return own;
}

std::vector<Pattern> Call::output(uint32_t round) const {
  if (rank != kRoot && (collective == Collective::Reduce || collective == Collective::Gather)) return {};
  const size_t from = hasInputParts(collective) ? rank * count : 0;
  std::vector<Pattern> parts;
  switch (collective) {
    case Collective::AllReduce:
    case Collective::ReduceScatter:
    case Collective::Reduce:
      return {sumOf(*this, 0, ranks - 1, from, round)};
    case Collective::Broadcast:
    case Collective::Scatter:
      return {sumOf(*this, kRoot, kRoot, from, round)};
    case Collective::SendRecv:
      return {sumOf(*this, previous(), previous(), from, round)};
    case Collective::AllGather:
    case Collective::AllToAll:
    case Collective::Gather:
      for (int source = 0; source < ranks; ++source) {
        parts.emplace_back(sumOf(*this, source, source, from, round)).offset = source * count;
      }
      break;
    case Collective::Barrier:
      break;
  }
  return parts;
}

}  // namespace weft::cli
