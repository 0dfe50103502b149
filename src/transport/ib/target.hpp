#pragma once

// The set-up requests that a sender makes of its peer, and what answers them. Each is its kind and then its structure.

#include "transport/ib/ib_endpoint.hpp"
#include "transport/ib/ring_wire.hpp"
#include "transport/tcp/responder.hpp"

namespace weft::detail::ib {

enum class SetupRequest : uint32_t { Pair, Release, Stream, Key, Dynamic };

/// A queue pair that takes this one's requests.
struct PairRequest {
  static constexpr SetupRequest kKind = SetupRequest::Pair;
  using Answer = PairAddress;

  PortAddress port;
  PairAddress pair;
  uint32_t rail;
  uint32_t mayCarryStream;
};

/// Ends one of them, by its number there.
struct ReleaseRequest {
  static constexpr SetupRequest kKind = SetupRequest::Release;
  using Answer = uint32_t;

  uint32_t number;
};

/// A responder, on the pair that may carry a stream.
struct StreamRequest {
  static constexpr SetupRequest kKind = SetupRequest::Stream;
  using Answer = RingAddress;

  RingAddress ring;
};

struct KeyRequest {
  static constexpr SetupRequest kKind = SetupRequest::Key;
  using Answer = MemoryKey;

  Token region;
  uint32_t rail;
};

/// The target of dynamic connections.
struct DynamicRequest {
  static constexpr SetupRequest kKind = SetupRequest::Dynamic;

  struct Answer {
    uint64_t key;
    uint64_t number;
  };

  uint32_t unused = 0;
};

/// The passive end of one peer's connection: it answers that peer's requests, and holds what they have set up. Each
/// direction has queue pairs of its own, so none can get a packet before it is ready. It lives on the set-up thread.
class Target final : public SetupServer {
 public:
  /// `ibEndpoint` is used until `close`.
  Target(IbEndpoint& ibEndpoint, EndpointServer& server, Refusals refusals)
      : ibEndpoint_(ibEndpoint), server_(server), refusals_(std::move(refusals)) {}

  Bytes answer(ByteView setupRequest) override;
  void close(bool peerListens) override;

 private:
  const Port& railAt(uint32_t index) const;
  PairAddress answer(const PairRequest& setupRequest);
  RingAddress answer(const StreamRequest& setupRequest);
  MemoryKey answer(const KeyRequest& setupRequest) const;

  IbEndpoint& ibEndpoint_;
  EndpointServer& server_;
  const Refusals refusals_;

  std::map<std::pair<uint32_t, uint32_t>, QueuePair> pairs_;  ///< By rail and number.
  std::shared_ptr<SendQueue> streamQueue_;
  std::shared_ptr<Responder> responder_;
};

}  // namespace weft::detail::ib
