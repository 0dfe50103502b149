// The replies of torchrun's store, which proves no key. The fuzzer plays it, on loopback.

#include <poll.h>

#include "base/settings.hpp"
#include "bootstrap/torchrun.hpp"
#include "fuzz/parser.hpp"

namespace weft::fuzz {
namespace {

std::vector<Bytes> storeReplies() {
  const std::string_view value = "/weft/a name";
  return {Writer().put<uint8_t>(1).put<uint8_t>(0).put<uint64_t>(value.size()).putRaw(value).take()};
}

void askStore(ByteView replies) {
  static const detail::File kListener = detail::listenAt(detail::Address::loopback());
  const std::string address = boundAddress(kListener).toString();
  detail::TorchStore store(detail::AddressText::parse(address));
  pollfd arrival{kListener.get(), POLLIN, 0};
  poll(&arrival, 1, 5000);
  const detail::File server = acceptClient(kListener);
  const linger reset{1, 0};  // Otherwise closed connections would soon hold every port.
  setsockopt(server.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  expect(sendSome(server, replies, {}) == std::ssize(replies));
  shutdown(server.get(), SHUT_WR);
  for (int query = 0; query < 8; ++query) expect(store.find("key").value_or("").size() <= 1024);
}

}  // namespace

const Parser kStoreReplies{storeReplies, askStore};

}  // namespace weft::fuzz
