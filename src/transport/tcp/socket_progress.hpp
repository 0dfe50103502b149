#pragma once

#include "transport/lane.hpp"
#include "transport/tcp/wire.hpp"

namespace weft::detail {

/// Each slot goes as its label and its bytes. The socket holds a sender back, so nothing is acknowledged.
class SocketProgress final : public LaneProgress {
 public:
  SocketProgress(const PipeLane& lane, std::unique_ptr<Wire> wire) : lane_(lane), wire_(std::move(wire)) {}

  Outcome advance() override;

 private:
  struct Progress {
    uint64_t slots = 0;
    uint64_t bytes = 0;  ///< Of the next, with its label.
  };

  Flow send();
  Flow receive();

  const PipeLane lane_;
  const std::unique_ptr<Wire> wire_;
  Progress sent_;
  Progress received_;
};

}  // namespace weft::detail
