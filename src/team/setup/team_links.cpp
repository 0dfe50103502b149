#include "team/setup/team_links.hpp"

#include "base/log.hpp"
#include "bootstrap/checks.hpp"
#include "platform/identity.hpp"
#include "team/setup/gather_bytes.hpp"

namespace weft::detail {

Opening::Opening(const Key& secret, const Address& interface)
    : council_(std::make_shared<Council>(secret, interface)), mesh_(std::make_unique<Mesh>(council_->keyFor("mesh"))) {
  if (!interface.empty()) mesh_->listenOutward(interface);
}

Bytes Opening::card() const {
  Writer writer;
  council_->ownSeat().write(writer);
  mesh_->contact().write(writer);
  return writer.take();
}

TeamLinks Opening::join(int rank, const std::vector<Bytes>& cards) {
  std::vector<Seat> seats;
  std::vector<Contact> contacts;
  for (const Bytes& card : cards) {
    Reader reader(card, "rank's card");
    seats.push_back(Seat::read(reader));
    contacts.push_back(Contact::read(reader));
  }
  council_->seat(rank, std::move(seats));
  mesh_->seat(rank, std::move(contacts));
  return {std::move(council_), std::make_shared<TcpBootstrap>(std::move(mesh_))};
}

TeamLinks linkRanks(Bootstrap& bootstrap) {
  struct Origin {
    Key seed;
    uint64_t host;
  };

  const int size = bootstrap.getNranks();
  if (size < 1 || size > kMaxBootstrapRanks)
    throwInvalid("a team has from 1 to {} ranks, not {}", kMaxBootstrapRanks, size);
  const int rank = bootstrap.getRank();
  checkRank(rank, size);
  std::vector<Origin> origins(size);
  origins[rank] = {makeRandom<Key>(), hostHash()};
  bootstrap.allGather(origins.data(), sizeof(Origin));

  const bool spansHosts = std::ranges::count(origins, origins[rank].host, &Origin::host) < size;
  std::optional<Opening> opening;
  const std::vector<Bytes> cards = gatherBytes(bootstrap, "join the team", [&] {
    configureLog();
    const Address interface = spansHosts ? outwardAddress() : Address();
    if (spansHosts && interface.empty()) throwInvalid("the team spans hosts, but no network interface is up");
    return opening.emplace(origins.front().seed, interface).card();
  });
  return opening->join(rank, cards);  // NOLINT(bugprone-unchecked-optional-access): else gatherBytes has thrown
}

}  // namespace weft::detail
