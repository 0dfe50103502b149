#include <climits>
#include <weft/bootstrap.hpp>

#include "base/errors.hpp"
#include "bootstrap/collectives.hpp"

namespace weft {

namespace {

/// The largest tag that every MPI accepts.
constexpr int kGroupBarrierTag = 32767;

void checkMessageSize(uint64_t size) {
  if (size > INT_MAX) detail::throwInvalid("a bootstrap message of {} bytes is above the limit of 2 GiB", size);
}

}  // namespace

int Bootstrap::getNranksPerIpcDomain() const { return getNranksPerNode(); }

void Bootstrap::groupBarrier(const std::vector<int>& ranks) {
  char nothing = 0;
  detail::groupBarrier(
      ranks, getRank(), getNranks(), [&](int peer) { send(&nothing, 1, peer, kGroupBarrierTag); },
      [&](int peer) { recv(&nothing, 1, peer, kGroupBarrierTag); });
}

void Bootstrap::send(const std::vector<char>& data, int peer, int tag) {
  uint64_t size = data.size();
  checkMessageSize(size);
  send(&size, sizeof size, peer, tag);
  if (size > 0) send(const_cast<char*>(data.data()), static_cast<int>(size), peer, tag);
}

void Bootstrap::recv(std::vector<char>& data, int peer, int tag) {
  uint64_t size = 0;
  recv(&size, sizeof size, peer, tag);
  checkMessageSize(size);
  data.resize(size);
  if (size > 0) recv(data.data(), static_cast<int>(size), peer, tag);
}

}  // namespace weft
