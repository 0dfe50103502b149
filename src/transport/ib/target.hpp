#pragma once

#include "control/service.hpp"
#include "transport/ib/questions.hpp"
#include "transport/ib/site.hpp"
#include "transport/tcp/responder.hpp"

namespace weft::detail::ib {

/// The passive end of one peer's connection: it answers that peer's questions, and holds what they have set up. Each
/// direction has queue pairs of its own, so none can get a packet before it is ready. It lives on the set-up thread.
class Target {
 public:
  /// `site` is used until `close`.
  Target(Site& site, Service& service, Responder::Complain complain)
      : site_(site), service_(service), complain_(std::move(complain)) {}

  Bytes answer(ByteView question);
  /// Afterwards no request of the peer is under way. If it still listens, it first gets its replies.
  void close(bool peerListens);

 private:
  const Port& railAt(uint32_t index) const;
  PairAddress answer(const PairQuestion& question);
  RingAddress answer(const StreamQuestion& question);
  MemoryKey answer(const KeyQuestion& question) const;

  Site& site_;
  Service& service_;
  const Responder::Complain complain_;

  std::map<std::pair<uint32_t, uint32_t>, QueuePair> pairs_;  ///< By rail and number.
  std::shared_ptr<SendQueue> streamQueue_;
  std::shared_ptr<Responder> responder_;
};

}  // namespace weft::detail::ib
