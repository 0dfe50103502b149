#pragma once

#include <optional>
#include <span>
#include <weft/device/nic_entry.hpp>

#include "transport/ib/verbs/status.hpp"

namespace weft::detail::ib {

/// The host's view of a completion queue that a device consumes, at a pace that the host does not follow.
class Completions {
 public:
  struct Failed {
    uint16_t block;
    Failure failure;
  };

  Completions() = default;
  /// Marks all as not written: the memory may hold anything.
  explicit Completions(std::span<NicCompletion> entries);

  /// The one that the NIC wrote last, at some moment during the call.
  std::optional<NicOutcome> newest() const;
  /// The failure that the others follow from.
  Failed firstFailure() const;

 private:
  std::span<NicCompletion> entries_;
};

}  // namespace weft::detail::ib
