#include "frontends/nccl/staging.hpp"

#include <algorithm>
#include <map>
#include <utility>
#include <weft/device/target.hpp>

#include "frontends/nccl/errors.hpp"
#include "frontends/nccl/gpu.hpp"

namespace weft::nccl {

namespace {

using detail::addressOf;

constexpr SubmitOptions kAsInNccl{.isAsync = false, .countsRejection = false};

size_t bytesOf(const Call& call) { return call.count * sizeOf(call.type); }

/// Those of its input and its output. One that this rank does not use is null.
std::pair<size_t, size_t> bufferBytes(const Call& call, int ranks) {
  const CollectiveInfo& info = infoOf(call.collective);
  return {call.in != nullptr ? bytesOf(call) * CollectiveInfo::count(info.input, ranks, true) : 0,
          call.out != nullptr ? bytesOf(call) * CollectiveInfo::count(info.output, ranks, true) : 0};
}

/// Whether a call's input and output may overlap anywhere. In the others NCCL needs them to be the same or disjoint.
bool hasParts(const TeamCall& call) {
  using enum Collective;
  return std::ranges::count(std::array{ReduceScatter, AllGather, AllToAll, Gather, Scatter}, call.collective) > 0;
}

bool overlapsOutOfPlace(const Team& team, const Call& call) {
  if (!hasParts(call)) return false;
  const auto [inBytes, outBytes] = bufferBytes(call, team.size());
  const uintptr_t distance =
      outBytes < inBytes ? addressOf(call.out) - addressOf(call.in) : addressOf(call.in) - addressOf(call.out);
  return detail::overlap(call.in, inBytes, call.out, outBytes) &&
         distance != (inBytes == outBytes ? 0 : bytesOf(call) * team.rank());
}

/// The memory that a batch receives into. Throws if its ranges overlap.
class ReceivedRanges {
 public:
  explicit ReceivedRanges(std::span<const Call> calls) {
    for (const Call& call : calls) {
      if (call.collective != Collective::Recv || call.count == 0) continue;
      ranges_.push_back({addressOf(call.out), addressOf(call.out) + bytesOf(call)});
    }
    std::ranges::sort(ranges_, {}, &Range::begin);
    uintptr_t furthest = 0;
    for (const Range& range : ranges_) {
      if (range.begin < std::exchange(furthest, range.end))
        refuse(Result::InvalidUsage, "two receives of a group overlap");
    }
  }

  bool overwrite(const Call& send) const {
    if (send.collective != Collective::Send) return false;
    const void* start = send.in;
    const size_t bytes = bytesOf(send);
    const auto after = std::ranges::lower_bound(ranges_, addressOf(start) + bytes, {}, &Range::begin);
    return bytes > 0 && after != ranges_.begin() && std::prev(after)->end > addressOf(start);
  }

 private:
  struct Range {
    uintptr_t begin;
    uintptr_t end;
  };

  std::vector<Range> ranges_;
};

/// A bad argument has another code than calls that do not fit together.
template <class Action>
void blamingEachCall(const Team& team, std::span<const Call> calls, Action action) {
  try {
    action();
  } catch (const Error&) {
    for (const TeamCall& call : calls) {
      std::vector<TeamCall> alone{call};
      if (call.isMessage() && call.root == team.rank()) {
        const bool sends = call.collective == Collective::Send;
        alone.push_back({sends ? Collective::Recv : Collective::Send, call.out, const_cast<void*>(call.in), call.count,
                         call.type, call.op, call.root, call.stream});
      }
      blamingArguments(team, [&] { team.validate(alone, call.isMessage() || hasParts(call)); });
    }
    throw;
  }
}

/// A batch that has copies or events between its calls, and so goes to the team in several parts.
class StagedBatch {
 public:
  /// Takes all memory and checks all parts now, so that no call is left half done.
  StagedBatch(Team& team, std::shared_ptr<void>& pool, std::span<const Call> calls, const ReceivedRanges& received)
      : team_(team), pool_(pool), stream_(calls.front().stream) {
    std::vector<TeamCall> messages;
    for (const Call& call : calls) {
      if (!call.isMessage()) addCollective(call);
    }
    std::map<std::pair<const void*, size_t>, void*> copies;  // Sends of one range share a copy.
    for (const Call& call : calls) {
      if (!call.isMessage()) continue;
      messages.push_back(call);
      if (!received.overwrite(call)) continue;
      void*& copy = copies[{call.in, bytesOf(call)}];
      if (copy == nullptr) {
        copy = borrow(bytesOf(call));
        addCopy(call.in, copy, bytesOf(call));
      }
      messages.back().in = copy;
    }
    parts_.push_back({std::move(messages)});
    for (const Part& part : parts_) team_.validate(part.calls);
  }

  /// A part that fails is a fault of the team, so the later parts go on, and only poison their outputs.
  void start() {
    std::exception_ptr failure;
    for (const Part& part : parts_) {
      try {
        if (part.launched != nullptr) recordEvent(team_.device().id, part.launched, stream_);
        team_.submit(part.calls, kAsInNccl);
      } catch (const std::exception& error) {
        if (failure) continue;
        failure = std::current_exception();
        team_.fail("rank " + std::to_string(team_.rank()) + " could not start a call: " + error.what());
      }
    }
    if (failure) std::rethrow_exception(failure);
  }

 private:
  struct Part {
    std::vector<TeamCall> calls;
    Event launched = nullptr;  ///< Recorded before them.
  };

  /// Of two buffers that overlap, it stages the smaller.
  void addCollective(Call call) {
    const auto [inBytes, outBytes] = bufferBytes(call, team_.size());
    void* const out = call.out;
    if (overlapsOutOfPlace(team_, call)) {
      void* staged = borrow(std::min(inBytes, outBytes));
      if (outBytes < inBytes) {
        call.out = staged;
      } else {
        addCopy(std::exchange(call.in, staged), staged, inBytes);
        parts_.emplace_back();
      }
    }
    if (call.launched != nullptr) parts_.push_back({{}, call.launched});
    parts_.back().calls.push_back(call);
    if (call.out == out) return;
    addCopy(call.out, out, outBytes);
    parts_.emplace_back();
  }

  /// A rank's message to itself is a copy on either device. It runs after its part's collectives.
  void addCopy(const void* from, void* to, size_t bytes) {
    parts_.back().calls.push_back({Collective::Send, from, nullptr, bytes, DataType::UInt8, {}, team_.rank(), stream_});
    parts_.back().calls.push_back({Collective::Recv, nullptr, to, bytes, DataType::UInt8, {}, team_.rank(), stream_});
  }

  void* borrow(size_t bytes) {
    const Device& device = team_.device();
    if (device.type == DeviceType::CPU)
      return borrowed_.emplace_back(std::make_unique_for_overwrite<char[]>(bytes)).get();
    return borrowed_.emplace_back(borrowOnGpu(device.id, pool_, bytes, stream_)).get();
  }

  Team& team_;
  std::shared_ptr<void>& pool_;
  Stream stream_;
  std::vector<std::shared_ptr<void>> borrowed_;
  std::vector<Part> parts_{1};
};

}  // namespace

bool overwrites(const Call& writer, int writerRanks, const Call& other, int otherRanks) {
  const size_t written = bufferBytes(writer, writerRanks).second;
  const auto [inBytes, outBytes] = bufferBytes(other, otherRanks);
  return detail::overlap(writer.out, written, other.in, inBytes) ||
         detail::overlap(writer.out, written, other.out, outBytes);
}

void checkBatch(const Team& team, std::span<const Call> calls) {
  std::vector<TeamCall> all(calls.begin(), calls.end());
  blamingEachCall(team, calls, [&] {
    team.validate(all, true);
    std::erase_if(all, [](const TeamCall& call) { return call.isMessage() || hasParts(call); });
    team.validate(all);
    const ReceivedRanges received(calls);
  });
}

void startBatch(Team& team, std::shared_ptr<void>& pool, std::span<const Call> calls) {
  const ReceivedRanges received(calls.size() > 1 ? calls : calls.first(0));
  const auto isPlain = [&](const Call& call) {
    return call.launched == nullptr && !overlapsOutOfPlace(team, call) && !received.overwrite(call);
  };
  if (!std::ranges::all_of(calls, isPlain)) {
    checkBatch(team, calls);
    StagedBatch(team, pool, calls, received).start();
  } else if (calls.size() == 1) {
    blamingEachCall(team, calls, [&] { team.submit(calls.data(), 1, kAsInNccl); });
  } else {
    blamingEachCall(team, calls, [&] { team.submit(std::vector<TeamCall>(calls.begin(), calls.end()), kAsInNccl); });
  }
}

}  // namespace weft::nccl
