#pragma once

// A buffer's memory, which is one block of a symmetric heap.
//
// Ranks that map each other form an island. A sender has an *inbox* on each rank of its own island, and on one rank of
// each other island, its *gateway* there, whose neighbours read from it. An inbox has a row for each of the sender's
// tokens, and their routing. So a token crosses the network once for each island, and senders need no offsets from each
// other. In a combine, a row comes back to a place that its token and choice name.

#include <weft/device/team/team_view.hpp>

namespace weft::detail::experts {

enum Kind : uint32_t { kDispatch, kCombine };

inline constexpr uint32_t kFields = static_cast<uint32_t>(ExpertField::Weights) + 1;

/// What the ranks of a call must agree on.
struct alignas(16) Shape {
  WEFT_DEVICE_INLINE uint32_t& operator[](ExpertField name) { return fields[static_cast<uint32_t>(name)]; }

  uint32_t fields[kFields];
};

/// What a sender says of its call.
struct alignas(128) Header {
  /// The call's number among those of both kinds, in units of `Counters::kUnit`, once all that the call sends is there.
  uint64_t flag;
  uint32_t tokens;
  uint32_t isInPlace;  ///< The sender's island reads a combine's rows from its inbox.
  Shape shape;
};

struct Choice {
  int32_t expert;
  float weight;
  /// How many of the sender's earlier rows go to that expert. By token, how many go to its rank, and then only the
  /// token's first choice there has it.
  uint32_t position;
};

/// The start of a handle's memory. The indices follow as `int32_t`, and then the `Origin`s.
struct HandleHeader {
  uint32_t dispatch;  ///< Its number among the calls of both kinds.
  uint32_t origins;
};

/// Where a row of a dispatch's output came from.
struct Origin {
  uint32_t row;
  int32_t rank;     ///< -1 for a row that is not in use.
  uint32_t choice;  ///< Among all of that rank's choices.
};

struct Peer {
  char* heap;         ///< Null outside this rank's island.
  char* inboundHeap;  ///< That of the rank that has the peer's inbox for this rank.
  uint32_t inbound;
  int gateway;  ///< The rank that has this rank's inbox for the peer.
  uint32_t outbound;
};

/// On the device, so that a replayed graph sees fresh ones. The arrays go by `Kind`.
struct Counters {
  /// The blocks of a kernel add up to one unit, each once it has read the counters, so all read the same numbers.
  static constexpr uint64_t kUnit = Scratch::Progress::kCallUnit;

  uint64_t sent[2];
  uint64_t received[2];
  uint64_t flags[2][2];  ///< Of the latest calls, by half.
  uint64_t finishedBlocks;
};

/// What a block that has waited for a dispatch works out for the copies of its rows. A rank has `experts` experts.
struct Plan {
  WEFT_DEVICE_INLINE static uint64_t wordsFor(uint64_t ranks, uint64_t experts) {
    return ranks + (experts + 1) * (ranks + 3);
  }
  WEFT_DEVICE_INLINE static Plan in(uint32_t* words, uint32_t ranks, uint32_t experts) {
    return {words, words + ranks, words + ranks + experts + 1, words + ranks + 2 * (experts + 1)};
  }

  uint32_t* tokens;        ///< [ranks]: all that each has dispatched, or 0 if it is masked.
  uint32_t* firstRows;     ///< [experts + 1]
  uint32_t* firstOrigins;  ///< [experts + 1]
  /// [experts + 1][ranks + 1]: where each sender's rows start among an expert's, and last among the rank's.
  uint32_t* offsets;
};

/// Methods that take a `heap` give addresses in that rank's memory. Calls of one kind use the halves in turn.
struct Space {
  /// The last inbox and the last header of a combine are where a rank stages what goes to other islands.
  WEFT_DEVICE_INLINE uint32_t stagingInbox() const { return inboxes - 1; }

  /// How many dispatches and combines the inbox's sender has finished, in the low and the high half.
  WEFT_DEVICE_INLINE uint64_t* credit(char* heap, uint32_t inbox) const {
    return reinterpret_cast<uint64_t*>(heap + credits) + inbox;
  }
  /// A count for each expert and for each rank follows it, and then the `Choice`s.
  WEFT_DEVICE_INLINE Header* routing(char* heap, uint32_t half, uint32_t inbox) const {
    return reinterpret_cast<Header*>(heap + routings + (half * inboxes + inbox) * routingBytes);
  }
  WEFT_DEVICE_INLINE static uint32_t* countsOf(Header* routing) { return reinterpret_cast<uint32_t*>(routing + 1); }
  WEFT_DEVICE_INLINE Choice* choicesOf(Header* routing) const {
    return reinterpret_cast<Choice*>(countsOf(routing) + experts + ranks);
  }
  WEFT_DEVICE_INLINE char* row(char* heap, uint32_t half, uint32_t inbox, uint32_t token) const {
    return heap + rows + (uint64_t{half * inboxes + inbox} * tokens + token) * pitch;
  }

  WEFT_DEVICE_INLINE Header* returnHeader(char* heap, uint32_t half, uint32_t sender) const {
    return reinterpret_cast<Header*>(heap + returnHeaders) + half * (ranks + 1) + sender;
  }
  /// A masked rank may still write, so where there are masks, senders share no rows.
  WEFT_DEVICE_INLINE char* returned(char* heap, uint32_t half, uint32_t sender, uint32_t choice) const {
    const uint64_t area = masks != nullptr ? half * ranks + sender : half;
    return heap + returns + (area * tokens * choices + choice) * returnPitch;
  }
  WEFT_DEVICE_INLINE char* stage(uint32_t half, uint32_t index) const {
    return own + stages + uint64_t{half * stageRows + index} * returnPitch;
  }

  WEFT_DEVICE_INLINE bool spansIslands() const { return islandSize < ranks; }

  uint32_t rank;
  uint32_t ranks;
  uint32_t islandSize;
  uint32_t halves;
  uint32_t inboxes;
  uint32_t stageRows;
  /// This rank maps all others, with atomics, and has no masks. Then smaller kernels serve on a GPU.
  bool isDirect;
  // The limits of `ExpertOptions`.
  uint32_t tokens;
  uint32_t choices;
  uint32_t experts;

  uint64_t pitch;
  uint64_t returnPitch;  ///< With room for weights.
  uint64_t routingBytes;
  // Offsets in any rank's block.
  uint64_t credits;
  uint64_t routings;
  uint64_t rows;
  uint64_t returnHeaders;
  uint64_t returns;
  uint64_t stages;

  // Only this rank uses the rest.
  char* own;
  const Peer* peers;
  const uint32_t* island;  ///< Its ranks.
  Counters* counters;
  uint64_t* masks;         ///< Null unless lost ranks are masked.
  uint32_t* plan;          ///< For one that outlasts its kernel, or is too large for shared memory.
  char* heaps[kMaxRanks];  ///< Of the first ranks.
};

}  // namespace weft::detail::experts
