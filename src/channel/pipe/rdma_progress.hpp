#pragma once

#include "core/connection_state.hpp"
#include "transport/pipe_stripe.hpp"

namespace weft::detail {

/// Writes each slot of one stripe straight into the peer's inbound pipe, as far as the peer has granted room.
class RdmaProgress final : public StripeProgress {
 public:
  /// What one end exposes.
  struct End {
    RegisteredMemory words;  ///< Laid out alike at both ends. It has the outbound heads, and the grants.
    RegisteredMemory slots;  ///< The outbound ones, and then the inbound ones.
    RegisteredMemory heads;  ///< The inbound ones.
    PipeShape shape;
  };

  struct Stripe {
    uint32_t index;
    const Pipe& outbound;
    const Pipe& inbound;
    uint64_t& granted;  ///< The peer raises it to the number of slots that it has freed.
  };

  RdmaProgress(const Stripe& stripe, ConnectionState& connection, End own, End theirs)
      : stripe_(stripe), connection_(connection), own_(std::move(own)), theirs_(std::move(theirs)) {}

  Flow advance() override;

 private:
  /// A signal that is not complete, and the position up to which it announces slots.
  struct Signal {
    Ticket ticket;
    uint64_t end;
  };

  bool isFlowOpen();
  bool trySend();
  bool tryWriteSlot();
  bool tryGrant();
  bool tryWrite(const RegisteredMemory& dst, uint64_t offset, const RegisteredMemory& src, const void* from,
                uint64_t bytes);
  std::optional<Ticket> tryRaise(const RegisteredMemory& memory, uint64_t offset, uint64_t from, uint64_t to,
                                 uint32_t flow);

  const Stripe stripe_;
  ConnectionState& connection_;
  const End own_;
  const End theirs_;

  std::optional<uint32_t> flow_;  ///< Of its slots. Grants need no order, and take flow 0.
  uint64_t written_ = 0;
  bool lacksLabel_ = false;  ///< The next slot's data has been started.
  uint64_t signalled_ = 0;
  RecyclingQueue<Signal> signals_;
  uint64_t grantedToPeer_ = 0;
};

}  // namespace weft::detail
