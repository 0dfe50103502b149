#pragma once

#include <functional>
#include <source_location>

#include "base/key.hpp"
#include "base/per_process.hpp"
#include "base/serialization.hpp"

namespace weft::fuzz {

using detail::Bytes;
using detail::ByteView;
using detail::Reader;
using detail::Token;
using detail::Writer;

struct Parser {
  /// Valid inputs, from Weft's own writers.
  std::vector<Bytes> (*seeds)();
  /// May refuse the input with one of Weft's errors. Anything else that goes wrong is a finding.
  void (*parse)(ByteView input);
};

extern const Parser kAddressText, kAddressBytes;
extern const Parser kEndpoint, kMemory, kSemaphoreStub, kEnvelope, kUniqueId;
extern const Parser kStranger, kTampering;
extern const Parser kRendezvousRequests, kMeshMessages, kServiceRequests;
extern const Parser kRendezvousAnswers, kPeerAnswers, kFetchAnswers;
extern const Parser kStreamRequests, kStreamReplies, kNicQuestions, kStoreReplies;
extern const Parser kLeaderRequests, kVoterAnswers, kStatusRequests, kStatusReports, kCard;
extern const Parser kSettings, kTuningTable;

/// Ends the run with a finding, unless this holds.
void expect(bool holds, std::source_location where = std::source_location::current());
/// Whether `action` ends without one of Weft's errors, whose text must be fit for a log.
bool accepts(const std::function<void()>& action);

/// Names are random in each run, so inputs have stand-ins for them.
Token standIn(size_t index);
/// `input`, with `names[index]` wherever it has `standIn(index)`.
Bytes withNames(ByteView input, const std::vector<Token>& names);

inline Bytes bytesOf(std::string_view text) { return {text.begin(), text.end()}; }

}  // namespace weft::fuzz
