#include "transport/tcp/body.hpp"

#include <weft/device/word.hpp>

#include "base/pages.hpp"

namespace weft::detail {

namespace {

char* startOf(const iovec& piece) { return static_cast<char*>(piece.iov_base); }

/// Calls `visit(start, bytes, bytesBefore)` for each part of the first `bytes` of `pieces`.
template <class Visit>
void forEachPart(std::span<const iovec> pieces, size_t bytes, Visit visit) {
  size_t done = 0;
  for (auto piece = pieces.begin(); done < bytes; ++piece) {
    const size_t part = std::min(piece->iov_len, bytes - done);
    visit(startOf(*piece), part, done);
    done += part;
  }
}

}  // namespace

void Body::append(char* start, size_t bytes) {
  bytesLeft_ += bytes;
  if (!pieces_.empty() && startOf(pieces_.back()) + pieces_.back().iov_len == start) {
    pieces_.back().iov_len += bytes;
  } else {
    pieces_.push_back({start, bytes});
  }
}

std::shared_lock<std::shared_mutex> Body::hold() const {
  return region_ ? region_->hold() : std::shared_lock<std::shared_mutex>();
}

void Body::advance(size_t bytes) {
  bytesLeft_ -= bytes;
  while (bytes > 0) {
    iovec& piece = pieces_[first_];
    const size_t part = std::min(piece.iov_len, bytes);
    piece = {startOf(piece) + part, piece.iov_len - part};
    first_ += piece.iov_len == 0 ? 1 : 0;
    bytes -= part;
  }
}

void Body::fill(ByteView bytes) {
  const auto held = hold();
  std::span<char> writable;
  forEachPart(rest(), bytes.size(), [&](char* start, size_t size, size_t before) {
    if (region_ && !fits(addressOf(start) - addressOf(writable.data()), size, writable.size())) {
      region_->requireWritable(start, size);
      writable = pagesAround(start, size);
    }
    // A word may be a flag that a thread waits for, and memcpy may store it twice or in pieces.
    if (!tryStoreWord(start, bytes.data() + before, size)) std::memcpy(start, bytes.data() + before, size);
  });
  advance(bytes.size());
}

std::vector<Copy> Body::copiesTo(char* stage, size_t bytes) const {
  std::vector<Copy> copies;
  forEachPart(rest(), bytes,
              [&](char* start, size_t size, size_t before) { copies.push_back({stage + before, start, size}); });
  return copies;
}

std::vector<Copy> Body::copiesFrom(char* stage, size_t bytes) const {
  std::vector<Copy> copies;
  forEachPart(rest(), bytes,
              [&](char* start, size_t size, size_t before) { copies.push_back({start, stage + before, size}); });
  return copies;
}

}  // namespace weft::detail
