#include "fault/fault_text.hpp"

#include "bootstrap/root_cause_search.hpp"

namespace weft::detail {

namespace {

/// A mistake in a call of a heap's team.
std::string describeHeapMistake(const FaultRecord& record, const std::string& peer, const DomainOptions& options) {
  const std::string& self = options.ownName;
  const std::string called = text("{} called {}", self, options.nameOfHeapCall(record.expected));
  switch (record.cause) {
    case FaultCause::NoSuchTeam:
      return called + " on a team that is invalid, or has been destroyed";
    case FaultCause::NoSuchRoot:
      return text("{} called broadcast with root {}, which is no index of a member within the team", self,
                  static_cast<int>(record.seen));
    case FaultCause::NoSuchReduction:
      return called + ", but a heap's team has no such operation for that type";
    case FaultCause::OutputNotSymmetric:
      return text("{}, but its output at {:#x} is not symmetric, or goes outside the heap", called, record.seen);
    case FaultCause::BuffersOverlap:
      return called + " with an output that overlaps its input";
    case FaultCause::ConcurrentHeapCalls:
      return called + " while another of its threads was in a call of the same team; give each block a team of its own";
    case FaultCause::DifferentHeapCalls:
      return text("the members made different calls: {}, and {} called {}", called, peer,
                  options.nameOfHeapCall(record.seen));
    case FaultCause::DifferentOutputs:
      return text("{}, and {} did so with an output that lies {} bytes from its own; all must name the same", called,
                  peer, static_cast<int64_t>(record.seen));
    default:
      return text("in allToAllV, {} sends {} bytes to {}, which expects {}", self, record.expected, peer, record.seen);
  }
}

std::string describeShapes(const FaultRecord& record, const PeerName& peerName, const DomainOptions& options) {
  constexpr std::array kFields{"growing",
                               "the hidden size",
                               "the rows' DataType",
                               "the Quantization",
                               "the bytes of a row's scales",
                               "the number of choices",
                               "the number of experts",
                               "the ExpertLayout",
                               "the dispatch that their handles come from",
                               "whether weights travel"};
  // A buffer that masks ranks records its faults in a team of one.
  const std::string peer =
      peerName.rank >= 0 && peerName.rank != options.rank ? peerName.name : text("rank {}", record.seen >> 32U);
  if (record.expected >> 32U == static_cast<uint64_t>(ExpertField::Growth)) {
    const auto needOf = [](uint64_t word) {
      constexpr std::array kLimits{"tokens", "bytes in a row", "choices", "experts"};
      const auto growth = static_cast<uint32_t>(word);
      return growth == 0 ? "no larger buffer"
                         : text("a buffer for {} {}", growth % (1U << 30U), kLimits.at(growth >> 30U));
    };
    return text("the ranks of a dispatch or combine disagree on a shape: {} needs {}, and {} needs {}", options.ownName,
                needOf(record.expected), peer, needOf(record.seen));
  }
  if (record.expected >> 32U == static_cast<uint64_t>(ExpertField::Call)) {
    const bool combines = (record.expected & UINT32_MAX) != 0;
    return text("the ranks made different calls: {} dispatches, and {} combines", combines ? peer : options.ownName,
                combines ? options.ownName : peer);
  }
  const auto valueOf = [&](uint64_t word) {
    constexpr std::array kLayouts{"ByToken", "ByExpert", "InPlace"};
    const bool isLayout = record.expected >> 32U == static_cast<uint64_t>(ExpertField::Layout);
    return isLayout ? kLayouts.at(word & UINT32_MAX) : std::to_string(word & UINT32_MAX);
  };
  return text("the ranks of a dispatch or combine disagree on {}: {} has {}, and {} has {}",
              kFields.at(record.expected >> 32U), options.ownName, valueOf(record.expected), peer,
              valueOf(record.seen));
}

}  // namespace

std::string describeAwaited(Awaited awaited, uint64_t expected, uint64_t seen, const DomainOptions& options) {
  switch (awaited) {
    case Awaited::Packet:
      return text("a packet with flag {} (the flag is {})", expected, seen);
    case Awaited::Call:
      return text("its part in collective call {}, {}", seen, options.nameOfCall(expected));
    case Awaited::Transfer:
      return text("its part in {}", options.nameOfCall(expected));
    case Awaited::Proxy:
      return text("the proxy to finish request {} (it has finished {})", expected, seen);
    case Awaited::Nic:
      return text("the NIC to finish request {} (it has finished {})", expected, seen);
    case Awaited::Barrier:
      return text("its part in the heap's barrier {}", expected);
    case Awaited::HeapCall:
      return text("its part in {} on a team of the heap", options.nameOfHeapCall(expected));
    case Awaited::Value:
      return text("the value at {:#x} to meet its condition (it is {})", expected, static_cast<int64_t>(seen));
    case Awaited::Lock:
      return text("the lock at {:#x}", expected);
    case Awaited::Calm:
      return text("the 8 bytes around {:#x} to stand still for a NIC's atomic", expected);
    default:
      return text("signal {} (it has sent {})", expected, seen & ~kPoisonedCount);
  }
}

std::string describeTimeOut(const FaultRecord& record, const DomainOptions& options) {
  return text("{} timed out after {} s waiting for {}. If it is only slow, raise {}", options.ownName,
              toSeconds(options.timeout), describeAwaited(record.awaited, record.expected, record.seen, options),
              nameOfLimit(options.isTimeoutSetting));
}

Fault explainRecord(const FaultRecord& record, const PeerName& peerName, const DomainOptions& options) {
  const std::string& peer = peerName.name;
  const std::string& self = options.ownName;
  const std::string awaited = describeAwaited(record.awaited, record.expected, record.seen, options);
  switch (record.cause) {
    case FaultCause::TimedOut:
      if (record.awaited == Awaited::Context) {
        return {ErrorCode::Timeout, text("{} timed out after {} s waiting for one of a pool's {} contexts. Does each "
                                         "block release the one that it took?",
                                         self, toSeconds(options.timeout), record.expected)};
      }
      if (record.awaited == Awaited::Value || record.awaited == Awaited::Lock || record.awaited == Awaited::Calm) {
        return {ErrorCode::Timeout, describeTimeOut(record, options)};  // Any rank could have ended the wait.
      }
      if (record.awaited == Awaited::Proxy) {
        return {ErrorCode::Timeout, text("{} timed out after {} s waiting for {}. Was the proxy started, and does {} "
                                         "keep up?",
                                         self, toSeconds(options.timeout), awaited, peer)};
      }
      return {ErrorCode::Timeout, text("{} is late: {}", peer, describeTimeOut(record, options)), peerName.rank};
    case FaultCause::PeerLeft:
      return {ErrorCode::RemoteError, text("{} {}, while {} waits for {}", peer, peerName.howLeft, self, awaited),
              peerName.rank};
    case FaultCause::OutOfRange:
      return {ErrorCode::InvalidUsage,
              text("on {}'s channel to {}, the range of {} bytes at offset {} goes outside its "
                   "memory",
                   self, peer, record.seen, record.expected)};
    case FaultCause::MisalignedPackets:
      return {ErrorCode::InvalidUsage,
              text("on {}'s channel to {}, the packets at offset {} are not aligned to {} bytes", self, peer,
                   record.expected, record.seen)};
    case FaultCause::MisalignedWord:
      return {ErrorCode::InvalidUsage, text("on {}'s channel to {}, the word at offset {} is not aligned to 8 bytes",
                                            self, peer, record.expected)};
    case FaultCause::UnusableMemory:
      return {ErrorCode::InvalidUsage,
              text("on {}'s channel to {}, there is no memory with id {} for that end: {}", self, peer, record.expected,
                   record.expected >= record.seen ? text("the proxy has {}", record.seen)
                                                  : "it belongs to another process, or the NIC cannot reach it")};
    case FaultCause::WrongPeer:
      return {ErrorCode::InvalidUsage, text("a request of {} names memory of peer {} of a pool, which is not the one "
                                            "that it goes to",
                                            self, record.expected)};
    case FaultCause::NoPacketBuffer:
      return {ErrorCode::InvalidUsage, text("{}'s channel to {} has no packet buffer to unpack", self, peer)};
    case FaultCause::ReservedBit:
      return {ErrorCode::InvalidUsage, text("the trigger {:#x}, {:#x} has its reserved top bit set, or was made from a "
                                            "value that is too wide for its field",
                                            record.expected, record.seen)};
    case FaultCause::GetOnOwnProxy:
      return {ErrorCode::InvalidUsage,
              "a port channel on the program's own proxy has no get, since no trigger says that"};
    case FaultCause::TriggerWithoutProxy:
      return {
          ErrorCode::InvalidUsage,
          text("{}'s channel to {} posts to the NIC itself, so its FIFO takes no triggers; connect in the mode Host",
               self, peer)};
    case FaultCause::DifferentCalls:
      return {ErrorCode::InvalidUsage,
              text("the ranks made different calls: {} called {}, and {} called {}", self,
                   options.nameOfCall(record.expected), peer, options.nameOfCall(record.seen))};
    case FaultCause::DifferentParameters:
      if (static_cast<uint8_t>((record.expected ^ record.seen) >> 32U) != 0) {
        return {ErrorCode::InvalidUsage,
                text("an algorithm launched different numbers of kernels on {} and {}", self, peer)};
      }
      return {ErrorCode::InvalidUsage,
              text("the ranks made different calls: {} gave root {} and parameter {}, and {} root {} and parameter {}",
                   self, record.expected >> 40U, record.expected & UINT32_MAX, peer, record.seen >> 40U,
                   record.seen & UINT32_MAX)};
    case FaultCause::DifferentEps: {
      const auto epsOf = [](uint64_t word) { return std::bit_cast<float>(static_cast<uint32_t>(word)); };
      const bool isOfIsland = record.awaited == Awaited::Call;
      return {ErrorCode::InvalidUsage,
              text("the ranks made different calls: {} gave allReduceRmsNorm an eps of {}, and {} an eps of {}", self,
                   epsOf(record.expected), isOfIsland ? peer : "another rank", epsOf(record.seen))};
    }
    case FaultCause::ConcurrentCalls:
      return {ErrorCode::InvalidUsage, text("two calls of one team ran at once on {}; order a graph's replays with the "
                                            "team's other calls, or give each stream a team",
                                            self)};
    case FaultCause::NoSuchRank:
      return {ErrorCode::InvalidUsage, text("{} named rank {}, which is out of range for {} ranks", self,
                                            static_cast<int>(record.expected), record.seen)};
    case FaultCause::NoSuchOperation:
      return {ErrorCode::InvalidUsage, text("{} gave {} as a comparison or a signal's operation, which is none", self,
                                            static_cast<int>(record.expected))};
    case FaultCause::NotSymmetric:
      return {ErrorCode::InvalidUsage, text("{} named {} bytes at {:#x}, which are not symmetric: they lie neither in "
                                            "its heap nor, in OpenSHMEM, among its writable global variables",
                                            self, record.seen, record.expected)};
    case FaultCause::MisalignedValue:
      return {ErrorCode::InvalidUsage,
              text("{} named a value at {:#x}, which is not aligned to {} bytes", self, record.expected, record.seen)};
    case FaultCause::NotLocked:
      return {ErrorCode::InvalidUsage, text("{} released the lock at {:#x}, which nobody held", self, record.expected)};
    case FaultCause::NoSuchTeam:
    case FaultCause::NoSuchRoot:
    case FaultCause::NoSuchReduction:
    case FaultCause::OutputNotSymmetric:
    case FaultCause::BuffersOverlap:
    case FaultCause::ConcurrentHeapCalls:
    case FaultCause::DifferentHeapCalls:
    case FaultCause::DifferentOutputs:
    case FaultCause::DifferentCounts:
      return {ErrorCode::InvalidUsage, describeHeapMistake(record, peer, options)};
    case FaultCause::NoSuchExpert:
      return {ErrorCode::InvalidUsage,
              text("{} dispatched token {} with the index {}, which is out of range for {} experts", self,
                   record.seen >> 32U, static_cast<int64_t>(record.expected), record.seen & UINT32_MAX)};
    case FaultCause::NotDispatched:
      return {ErrorCode::InvalidUsage,
              text("{} combined token {} with the index {}, which its dispatch did not have in that place", self,
                   record.seen, static_cast<int64_t>(record.expected))};
    case FaultCause::TooManyRows:
      return {ErrorCode::InvalidUsage,
              text("a dispatch brings {} rows to {} or to one of its experts, where the output has room for {}",
                   record.seen, self, record.expected)};
    case FaultCause::DifferentShapes:
      return {ErrorCode::InvalidUsage, describeShapes(record, peerName, options)};
    case FaultCause::Stopped:
      break;
  }
  return {ErrorCode::Aborted, "a wait was stopped"};
}

}  // namespace weft::detail
