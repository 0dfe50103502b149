#include "frontends/nccl/staging.hpp"

#include <algorithm>

namespace weft::nccl {

namespace {

using detail::addressOf;
using Side = Staging::Side;

size_t bytesOf(const Call& call) { return call.count * sizeOf(call.type); }

size_t inputBytes(const Call& call, size_t ranks) {
  using enum Collective;
  const bool hasAll = call.collective == ReduceScatter || call.collective == AllToAll || call.collective == Scatter;
  return call.in == nullptr ? 0 : bytesOf(call) * (hasAll ? ranks : 1);
}

size_t outputBytes(const Call& call, size_t ranks) {
  using enum Collective;
  const bool hasAll = call.collective == AllGather || call.collective == AllToAll || call.collective == Gather;
  return call.out == nullptr ? 0 : bytesOf(call) * (hasAll ? ranks : 1);
}

/// The memory that a batch receives into.
class ReceivedRanges {
 public:
  explicit ReceivedRanges(std::span<const Call> calls) {
    for (const Call& call : calls) {
      if (call.collective != Collective::Recv || call.count == 0) continue;
      ranges_.push_back({addressOf(call.out), addressOf(call.out) + bytesOf(call)});
    }
    std::ranges::sort(ranges_, {}, &Range::begin);
    uintptr_t furthest = 0;
    for (Range& range : ranges_) range.end = furthest = std::max(furthest, range.end);
  }

  bool overlap(const void* start, size_t bytes) const {
    const auto after = std::ranges::lower_bound(ranges_, addressOf(start) + bytes, {}, &Range::begin);
    return bytes > 0 && after != ranges_.begin() && std::prev(after)->end > addressOf(start);
  }

 private:
  struct Range {
    uintptr_t begin;
    uintptr_t end;  ///< The furthest of this range and those before it.
  };

  std::vector<Range> ranges_;
};

/// For a call with parts. It stages the smaller buffer.
std::optional<Staging> stageOverlap(const Team& team, const Call& call, size_t index) {
  if (call.in == nullptr || call.out == nullptr) return std::nullopt;
  const size_t part = bytesOf(call);
  const size_t inBytes = inputBytes(call, team.size());
  const size_t outBytes = outputBytes(call, team.size());
  const uintptr_t in = addressOf(call.in);
  const uintptr_t out = addressOf(call.out);
  if (in + inBytes <= out || out + outBytes <= in) return std::nullopt;
  const size_t inPlace = inBytes == outBytes ? 0 : part * team.rank();
  if (outBytes < inBytes) {
    if (out != in + inPlace) return Staging{index, Side::Output, outBytes};
  } else if (in != out + inPlace) {
    return Staging{index, Side::Input, inBytes};
  }
  return std::nullopt;
}

}  // namespace

bool hasParts(Collective collective) {
  using enum Collective;
  return collective == ReduceScatter || collective == AllGather || collective == AllToAll || collective == Gather ||
         collective == Scatter;
}

bool overwrites(const Call& writer, size_t writerRanks, const Call& other, size_t otherRanks) {
  const uintptr_t begin = addressOf(writer.out);
  const uintptr_t end = begin + outputBytes(writer, writerRanks);
  const auto overlaps = [&](const void* start, size_t bytes) {
    return std::max(begin, addressOf(start)) < std::min(end, addressOf(start) + bytes);
  };
  return overlaps(other.in, inputBytes(other, otherRanks)) || overlaps(other.out, outputBytes(other, otherRanks));
}

std::vector<Staging> planStaging(const Team& team, std::span<const Call> calls) {
  std::vector<Staging> plan;
  const ReceivedRanges received(calls.size() > 1 ? calls : calls.first(0));
  for (size_t index = 0; index < calls.size(); ++index) {
    const Call& call = calls[index];
    if (call.factor && call.collective == Collective::ReduceScatter) {
      plan.push_back({index, Side::Input, bytesOf(call) * team.size()});
    } else if (hasParts(call.collective)) {
      if (const std::optional<Staging> staging = stageOverlap(team, call, index)) plan.push_back(*staging);
    } else if ((call.factor && call.out == nullptr) ||
               (call.collective == Collective::Send && received.overlap(call.in, bytesOf(call)))) {
      plan.push_back({index, Side::Input, bytesOf(call)});
    }
  }
  return plan;
}

}  // namespace weft::nccl
