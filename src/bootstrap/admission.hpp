#pragma once

#include <string>

#include "base/key.hpp"

namespace weft::detail {

/// The terms of an address at which ranks prove another key than their job's, such as the user's secret. They get the
/// job's key from the rendezvous.
struct Admission {
  /// Tells apart the jobs that use the address in turn. A rank of another one is sent away, and dials again.
  Token job{};
  /// Also admits ranks that have made their own id, and so give all zeros as their job.
  bool takesOwnIds = false;
  /// The key is no secret, so the kernel must say that a peer is the user's own process.
  bool needsOwnUser = false;
  /// Without `WEFT_SECRET`, a client with another key is most likely a rank whose host has its own key file.
  bool isSecretGiven = false;
  /// What to tell the user if keys differ.
  std::string advice = {};
};

}  // namespace weft::detail
