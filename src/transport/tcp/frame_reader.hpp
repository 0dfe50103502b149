#pragma once

#include "transport/tcp/body.hpp"
#include "transport/tcp/wire.hpp"

namespace weft::detail {

/// Takes frames from a wire: small ones through a buffer, many in one call, and large bodies straight to their place.
class FrameReader {
 public:
  /// `Moved` once `buffered()` has at least `bytes`, which is no more than a header and its ranges.
  Flow await(Wire& wire, size_t bytes);
  ByteView buffered() const { return {buffer_.data() + begin_, end_ - begin_}; }
  void skip(size_t bytes) { begin_ += bytes; }

  /// Moves some more bytes into an unfinished `body`. For a GPU's, that only starts a copy, with `ticket`.
  Flow receive(Wire& wire, Body& body, Ticket& ticket);

 private:
  ByteView takeBuffered(size_t limit);
  Flow receiveStaged(Wire& wire, Body& body, Ticket& ticket);

  Bytes buffer_ = Bytes(32 << 10);
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace weft::detail
