// What a test can ask of the NIC model. Look the functions up with dlsym in the library that WEFT_IBV_SO names.
// The environment variable NIC_MODEL configures the model: see settings.hpp.
#pragma once

#include <cstdint>

/// Counts for this process, since it first used the model.
struct NicModelCounters {
  // Host queues.
  uint64_t posts;         ///< Calls of ibv_post_send.
  uint64_t requests;      ///< Requests in those calls.
  uint64_t longestChain;  ///< The most requests in one call.
  uint64_t largestPoll;   ///< The most completions that one ibv_poll_cq asked for.

  // Direct queues.
  uint64_t directEntries;
  uint64_t doorbells;  ///< Those that the engine saw: rings may coalesce.

  // Both kinds.
  uint64_t signalled, inlined, fenced;
  uint64_t writes, writesWithImmediate, reads, fetchAdds, compareSwaps, nops;
  uint64_t completions;      ///< Written to any queue, for receives and errors too.
  uint64_t mostOutstanding;  ///< Requests on one queue pair that no completion had released yet.
  uint64_t bytesByNic[32];   ///< The lengths of the requests, by the requester's NIC.
  /// Over all queue pairs. Requests that leave before any of them is answered share one.
  uint64_t roundTrips;
  uint64_t bytesInFlight;  ///< Of the requests that have left and are not answered yet.
  uint64_t qpsInFlight;    ///< The queue pairs that have such requests.

  // Alive now.
  uint64_t liveQps;  ///< Reliable ones, host and direct.
  uint64_t liveDcis, liveDcts, liveCqs, liveRegions;
  uint64_t directSendQueueBytes, directCompletionQueueBytes;
  uint64_t sendQueuesInGpuMemory;

  // Successes so far.
  uint64_t dmabufRegistrations, peerMemoryRegistrations, relaxedRegistrations, onDemandRegistrations;

  /// From the latest calls that created or modified a host queue pair.
  struct {
    uint32_t maxSendWr, maxRecvWr, maxSendSge, maxRecvSge, maxInlineData;  ///< As asked for.
    uint32_t cqSize;                                                       ///< Of its send CQ, as asked for.
    uint32_t port, gidIndex, serviceLevel, trafficClass, timeout, retries, pkeyIndex;
  } latestHostQp;
};

// NOLINTBEGIN(readability-identifier-naming): C names
extern "C" {
void nic_model_counters(NicModelCounters* counters);

/// Lets `afterRequests` more requests pass, host or direct. The next completes with this error, and has no effect.
void nic_model_fail(uint64_t afterRequests, int ibvWcStatus);

/// While paused, this process's send queues stand still. Other processes' requests are still served.
void nic_model_pause(int paused);

/// While they are held, this process's requests leave and take effect, but nothing answers them: a round trip lasts for
/// as long as the test likes.
void nic_model_hold_replies(int held);

/// Takes a port of this process down or up. Requests from it and to it are tried again for as long as the sending queue
/// pair's timeout and retry_cnt allow.
void nic_model_set_link(unsigned nic, unsigned port, int up);

/// Calls of gdr_copy_to_mapping. This one is in the stand-in for GDRCopy.
uint64_t gdr_model_copies();
}
// NOLINTEND(readability-identifier-naming)
