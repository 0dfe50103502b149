#include "team/setup/team_links.hpp"

#include "base/errors.hpp"
#include "base/log.hpp"
#include "bootstrap/collectives.hpp"
#include "bootstrap/own_identity.hpp"
#include "fault/root_cause_across_teams.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

PendingTeam::PendingTeam(const Key& secret, const Address& interface, ProcessIdentity identity)
    : membership_(std::make_shared<Membership>(secret, interface)),
      mesh_(std::make_unique<Mesh>(membership_->keyFor("mesh"), std::move(identity),
                                   [](auto&&... arguments) { return searchAcrossTeams(arguments..., nullptr); })) {
  if (!interface.empty()) mesh_->listenOutward(interface);
}

Bytes PendingTeam::contact() const {
  Writer writer;
  membership_->ownAddress().write(writer);
  mesh_->contact().write(writer);
  return writer.take();
}

TeamLinks PendingTeam::join(int rank, const std::vector<Bytes>& serialized, std::string_view name) {
  std::vector<MemberAddress> addresses;
  std::vector<Contact> contacts;
  for (const Bytes& each : serialized) {
    Reader reader(each, "rank's contact");
    addresses.push_back(MemberAddress::read(reader));
    contacts.push_back(Contact::read(reader));
  }
  mesh_->setRanks(
      rank, std::move(contacts),
      name.empty() ? toHex(membership_->teamId(addresses.front())) : printable(name.substr(0, kMaxTeamNameBytes)));
  membership_->setRanks(rank, std::move(addresses), mesh_->names());
  return {std::move(membership_), std::make_shared<TcpBootstrap>(std::move(mesh_))};
}

TeamLinks linkRanks(Bootstrap& bootstrap, std::string_view name) {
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
  std::optional<PendingTeam> pending;
  const std::vector<Bytes> contacts = gatherBytes(bootstrap, "join the team", [&] {
    configureLog();
    const Address interface = spansHosts ? outwardAddress() : Address();
    if (spansHosts && interface.empty()) throwInvalid("the team spans hosts, but no network interface is up");
    ProcessIdentity identity = ownIdentity();
    // A team on another team's bootstrap has that one's numbers.
    if (const RankNames names = namesOf(bootstrap); !names.team().empty()) identity.jobRank = names.numberOf(rank);
    return pending.emplace(origins.front().seed, interface, identity).contact();
  });
  return pending->join(rank, contacts,
                       name);  // NOLINT(bugprone-unchecked-optional-access): else gatherBytes has thrown
}

}  // namespace weft::detail
