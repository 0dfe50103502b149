#pragma once

#include "transport/ib/questions.hpp"
#include "transport/ib/site.hpp"
#include "transport/tcp/responder.hpp"

namespace weft::detail::ib {

/// The passive end of one peer's connection: it answers that peer's questions, and holds what they have set up. Each
/// direction has queue pairs of its own, so none can get a packet before it is ready. It lives on the set-up thread.
class Target final : public SetupServer {
 public:
  /// `site` is used until `close`.
  Target(Site& site, EndpointServer& server, Refusals refusals)
      : site_(site), server_(server), refusals_(std::move(refusals)) {}

  Bytes answer(ByteView question) override;
  void close(bool peerListens) override;

 private:
  const Port& railAt(uint32_t index) const;
  PairAddress answer(const PairQuestion& question);
  RingAddress answer(const StreamQuestion& question);
  MemoryKey answer(const KeyQuestion& question) const;

  Site& site_;
  EndpointServer& server_;
  const Refusals refusals_;

  std::map<std::pair<uint32_t, uint32_t>, QueuePair> pairs_;  ///< By rail and number.
  std::shared_ptr<SendQueue> streamQueue_;
  std::shared_ptr<Responder> responder_;
};

}  // namespace weft::detail::ib
