#pragma once

#include "net/socket.hpp"
#include "support/postbox.hpp"
#include "support/ranks.hpp"

namespace weft::test {

inline std::string freePort() {
  const detail::Address any = detail::AddressText{"", "127.0.0.1", 0}.resolve().front();
  const std::string bound = boundAddress(detail::listenAt(any)).toString();
  return bound.substr(bound.rfind(':') + 1);
}

inline void expectToWork(Bootstrap& bootstrap) {
  std::vector<int> ranks(bootstrap.getNranks(), -1);
  ranks[bootstrap.getRank()] = bootstrap.getRank();
  bootstrap.allGather(ranks.data(), sizeof(int));
  for (int rank = 0; rank < bootstrap.getNranks(); ++rank) ASSERT_EQ(ranks[rank], rank);
}

template <class Place>
void meetAndWork(const Place& place, int rank, int count) {
  TcpBootstrap bootstrap(rank, count);
  bootstrap.initialize(place, 120);
  expectToWork(bootstrap);
}

inline UniqueId passId(const Postbox<UniqueId>& postbox, bool isMaker, UniqueId (*make)()) {
  if (isMaker) postbox.put(make());
  return postbox.await();
}

}  // namespace weft::test
