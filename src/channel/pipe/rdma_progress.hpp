#pragma once

#include "core/connection_state.hpp"
#include "transport/pipe_stripe.hpp"

namespace weft::detail {

/// Writes each slot straight into the peer's inbound pipe, as far as the peer has granted room.
class RdmaProgress final : public StripeProgress {
 public:
  /// A stripe's words lie in the first, and its slots in the second. Both ends lay theirs out alike.
  struct Memories {
    RegisteredMemory words;
    RegisteredMemory slots;
  };

  /// The peer raises `granted` to the number of slots that it has freed.
  RdmaProgress(const PipeStripe& stripe, uint64_t& granted, ConnectionState& connection, Memories own, Memories theirs)
      : stripe_(stripe), granted_(granted), connection_(connection), own_(std::move(own)), theirs_(std::move(theirs)) {}

  Flow advance() override;

 private:
  enum class Stage { Data, Label, Signal };

  bool trySend();
  bool tryGrant();
  bool tryWrite(RegisteredMemory Memories::* memory, const void* to, const void* from, uint64_t bytes);
  std::optional<Ticket> tryRaise(const uint64_t& word, uint64_t from, uint64_t to);

  const PipeStripe stripe_;
  uint64_t& granted_;
  ConnectionState& connection_;
  const Memories own_;
  const Memories theirs_;

  uint64_t started_ = 0;
  Stage stage_ = Stage::Data;
  std::array<Ticket, PipeHead::kLabels> tickets_{};
  uint64_t completed_ = 0;
  uint64_t grantedToPeer_ = 0;
};

}  // namespace weft::detail
