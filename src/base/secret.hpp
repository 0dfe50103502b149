#pragma once

#include <string>

#include "base/key.hpp"

namespace weft::detail {

/// What ranks on different hosts prove to each other where no random id has reached them all.
struct Secret {
  /// `WEFT_SECRET`, else the user's key file, which is made at first use. If that fails, the key is a random one. No
  /// other rank has it, so all ranks learn that their keys differ, and none waits for one that gave up early.
  static Secret load();

  Key key;
  /// Whether it is `WEFT_SECRET`.
  bool isGiven;
  /// What to tell the user if another rank's differs.
  std::string advice;
};

}  // namespace weft::detail
