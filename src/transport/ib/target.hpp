#pragma once

#include "transport/ib/ib_endpoint.hpp"
#include "transport/ib/setup_requests.hpp"
#include "transport/tcp/responder.hpp"

namespace weft::detail::ib {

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
