#include "cli/bench/call.hpp"

#include <algorithm>
#include <bit>

namespace weft::cli {

namespace {

/// Float16 holds whole numbers up to 2,048, so a sum takes at most this many values below 128.
constexpr size_t kMostSummands = 16;

bool hasInputParts(Collective collective) {
  return collective == Collective::ReduceScatter || collective == Collective::AllToAll ||
         collective == Collective::Scatter;
}

/// In a larger team the ranks take turns to add something to a sum, by the element's place.
size_t denseInput(const Call& call, size_t rank, size_t place) {
  const size_t turns = reduces(call.collective) ? (call.ranks + kMostSummands - 1) / kMostSummands : 1;
  return (rank + place) % turns == 0 ? place + rank % 64 : 0;
}

/// Float8E5M2 holds whole numbers only up to 8. So two ranks give each element a value, and the others change nothing.
size_t sparseInput(const Call& call, size_t rank, size_t place, uint32_t round) {
  const size_t turn = (rank + place + round) % call.ranks;
  const size_t digit = turn == 0 ? place % 5 : place / 5;
  const bool gives = turn < 2;
  switch (call.operation) {
    case Operation::Product:
      return gives ? 1 + digit % (turn == 0 ? 4 : 2) : 1;
    case Operation::Min:
      return gives ? 1 + digit % 7 : 8;
    case Operation::PremultipliedSum:
      return gives ? 1 + digit % (4 / kScalar) : 0;
    case Operation::Average:
      // Else most averages of integers would be 0. The sum still fits an Int8.
      return gives ? (1 + digit % 4) * (isInteger(call.type) ? std::min(call.ranks, 15) : 1) : 0;
    default:
      return gives ? 1 + digit % 4 : 0;
  }
}

double inputAt(const Call& call, size_t rank, size_t index, uint32_t round) {
  const size_t place = (index + round) % Pattern::kPeriod;
  const bool holdsLargeSums = sizeOf(call.type) > 2 || call.type == DataType::Float16;
  const bool isDense = !reduces(call.collective) || (call.operation == Operation::Sum && holdsLargeSums);
  return static_cast<double>(isDense ? denseInput(call, rank, place) : sparseInput(call, rank, place, round));
}

double resultAt(const Call& call, size_t index, uint32_t round) {
  double result = inputAt(call, 0, index, round);
  for (int rank = 1; rank < call.ranks; ++rank) {
    const double next = inputAt(call, rank, index, round);
    switch (call.operation) {
      case Operation::Product:
        result *= next;
        break;
      case Operation::Min:
        result = std::min(result, next);
        break;
      case Operation::Max:
        result = std::max(result, next);
        break;
      default:
        result += next;
    }
  }
  if (call.operation == Operation::Average) return result / call.ranks;
  return call.operation == Operation::PremultipliedSum ? result * kScalar : result;
}

/// The input of `rank`, from its element `from` on.
Pattern inputOf(const Call& call, int rank, size_t from, uint32_t round) {
  Pattern input = Pattern::uniform(call.count, call.type, 0);
  for (size_t i = 0; i < Pattern::kPeriod; ++i) input.bits[i] = bitsOf(inputAt(call, rank, from + i, round), call.type);
  return input;
}

/// The reduction of all inputs, from their element `from` on.
Pattern resultOf(const Call& call, size_t from, uint32_t round) {
  Pattern result = Pattern::uniform(call.count, call.type, 0);
  for (size_t i = 0; i < Pattern::kPeriod; ++i) result.bits[i] = bitsOf(resultAt(call, from + i, round), call.type);
  // NCCL rounds the reciprocal of the ranks, each product with it, and the sum.
  const bool dividesExactly = isInteger(call.type) || std::has_single_bit(static_cast<unsigned>(call.ranks));
  if (call.operation == Operation::Average && !dividesExactly) result.tolerance = 3;
  return result;
}

}  // namespace

bool hasParts(Collective collective) {
  return hasInputParts(collective) || collective == Collective::AllGather || collective == Collective::Gather;
}

bool reduces(Collective collective) {
  return collective == Collective::AllReduce || collective == Collective::ReduceScatter ||
         collective == Collective::Reduce;
}

Pattern Pattern::uniform(size_t count, DataType type, uint64_t bits) {
  Pattern pattern{0, count, sizeOf(type), 0, {}};
  std::ranges::fill(pattern.bits, bits);
  return pattern;
}

Pattern Call::input(uint32_t round) const {
  Pattern own = inputOf(*this, rank, 0, round);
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
      return {resultOf(*this, from, round)};
    case Collective::Broadcast:
    case Collective::Scatter:
      return {inputOf(*this, kRoot, from, round)};
    case Collective::SendRecv:
      return {inputOf(*this, previous(), from, round)};
    case Collective::AllGather:
    case Collective::AllToAll:
    case Collective::Gather:
      for (int source = 0; source < ranks; ++source) {
        parts.emplace_back(inputOf(*this, source, from, round)).offset = source * count;
      }
      break;
    case Collective::Barrier:
      break;
  }
  return parts;
}

}  // namespace weft::cli
