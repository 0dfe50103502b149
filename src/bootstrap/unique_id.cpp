#include "bootstrap/unique_id.hpp"

#include <algorithm>

#include "base/key.hpp"
#include "base/settings.hpp"
#include "bootstrap/rendezvous.hpp"
#include "net/socket.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

using IdMark = std::array<char, 8>;

// The last character is the version. An id that starts with none is of the user's own choosing.
constexpr IdMark kOpenedMark{'w', 'e', 'f', 't', '-', 'i', 'd', '1'};
constexpr IdMark kHostMark{'w', 'e', 'f', 't', '-', 'h', 'o', '1'};
constexpr IdMark kPublicMark{'w', 'e', 'f', 't', '-', 'p', 'u', '1'};

/// In place of its creator's `processHash`, in an id that all ranks must share.
constexpr uint64_t kSharedId = 0;

UniqueId toId(const Bytes& bytes) {
  UniqueId id{};
  std::ranges::copy(bytes, id.begin());
  return id;
}

/// Anyone on the host can list socket names, so the name must not reveal the key.
Address hostAddress(const Key& key) { return Address::local(deriveToken(key, "socket name")); }

Token jobOf(const UniqueId& id) { return deriveToken(deriveKey(asText(id)), "job"); }

/// This function and the next two choose the key. Their callers add the addresses.
RendezvousInfo amongOwnProcesses() {
  RendezvousInfo rendezvousInfo{deriveKey("own user"), {}, true, ""};
  rendezvousInfo.admission = {.needsOwnUser = true,
                              .advice = "Run all ranks as one user, and give them all the same WEFT_SECRET or none"};
  return rendezvousInfo;
}

RendezvousInfo withSecret() {
  const Secret secret = Secret::load();
  RendezvousInfo rendezvousInfo{secret.key, {}, true, ""};
  rendezvousInfo.admission = {.isSecretGiven = secret.isGiven, .advice = secret.advice};
  return rendezvousInfo;
}

/// Needs no key file, so it also works without a home folder.
RendezvousInfo withinHost() { return settings::kSecret.string().empty() ? amongOwnProcesses() : withSecret(); }

RendezvousInfo atAddressForId(const std::string& address, const UniqueId& id) {
  RendezvousInfo rendezvousInfo = RendezvousInfo::atAddress(address);
  rendezvousInfo.admission->job = jobOf(id);
  return rendezvousInfo;
}

RendezvousInfo underOpenedId(const UniqueId& id, Reader& reader) {
  const auto key = reader.get<Key>();
  const bool sameHost = reader.get<uint64_t>() == hostHash();
  const Address outward = Address::read(reader);
  const auto creator = reader.get<uint64_t>();
  RendezvousInfo rendezvousInfo{key, {sameHost || outward.empty() ? hostAddress(key) : outward}, false, ""};
  if (const std::string address = settings::kCommId.string(); creator != kSharedId && !address.empty()) {
    rendezvousInfo.interface = AddressText::parse(address).interface;
    rendezvousInfo.isOwnId = creator == processHash();
    rendezvousInfo.atCommId = [address, id] {
      RendezvousInfo there = atAddressForId(address, id);
      there.admission->takesOwnIds = true;
      return there;
    };
  }
  return rendezvousInfo;
}

/// Signs a public id. Otherwise an attacker could give ranks another address, and pass their handshakes on to rank 0.
Key signatureOf(const Key& secret, const Token& name, const Address& outward) {
  return authenticate(secret, text("public id {} {}", toHex(name), outward.empty() ? "" : outward.toString()));
}

RendezvousInfo underPublicId(Reader& reader) {
  const auto name = reader.get<Token>();
  const bool sameHost = reader.get<uint64_t>() == hostHash();
  const Address outward = Address::read(reader);
  const bool isLocal = sameHost || outward.empty();
  RendezvousInfo rendezvousInfo = isLocal ? withinHost() : withSecret();
  const bool isSigned = sameProof(reader.get<Key>(), signatureOf(rendezvousInfo.key, name, outward));
  // It dials all the same, so that rank 0 too learns that the keys differ.
  if (!isSigned && !rendezvousInfo.admission->needsOwnUser) rendezvousInfo.key = makeRandom<Key>();
  rendezvousInfo.addresses = {isLocal ? Address::local(name) : outward};
  rendezvousInfo.openedByRankZero = false;
  rendezvousInfo.admission->job = name;
  return rendezvousInfo;
}

UniqueId openRendezvousFor(uint64_t creator) {
  const auto key = makeRandom<Key>();
  std::vector<Address> addresses{hostAddress(key)};
  Address outward = outwardAddress();
  if (!outward.empty()) addresses.push_back(outward);
  const std::vector<Address> bound = openRendezvous(addresses, key);
  if (!outward.empty()) outward = bound.back();

  Writer writer;
  outward.write(writer.put(kOpenedMark).put(key).put(hostHash()));
  return toId(writer.put(creator).take());
}

}  // namespace

RendezvousInfo RendezvousInfo::atAddress(std::string_view address) {
  const AddressText parsed = AddressText::parse(address);
  const std::vector<Address> addresses = parsed.resolve();
  const Address& first = addresses.front();
  RendezvousInfo rendezvousInfo = first.isLoopback() ? withinHost() : withSecret();
  rendezvousInfo.addresses = addresses;
  rendezvousInfo.interface = parsed.interface;
  rendezvousInfo.admission->job = jobOf({});
  if (!first.isLoopback()) return rendezvousInfo;

  // Only a Unix socket tells who its peer is, and its name reaches as far as loopback does. Rank 0 listens at both, so
  // that a rank finds out if only one of the two has WEFT_SECRET.
  const Address local = hostAddress(deriveKey(first.toString()));
  rendezvousInfo.named = first;
  rendezvousInfo.listensAt = {first, local};
  if (rendezvousInfo.admission->needsOwnUser) {
    rendezvousInfo.addresses = {local};
    rendezvousInfo.listensAt = {local, first};
  }
  return rendezvousInfo;
}

RendezvousInfo RendezvousInfo::underId(const UniqueId& id) {
  Reader reader(asText(id), "unique id");
  const auto mark = reader.get<IdMark>();
  if (mark == kOpenedMark) return underOpenedId(id, reader);
  if (mark == kPublicMark) return underPublicId(reader);
  if (const std::string address = settings::kCommId.string(); mark != kHostMark && !address.empty()) {
    return atAddressForId(address, id);
  }
  // Such an id may be easy to guess.
  RendezvousInfo rendezvousInfo = mark == kHostMark ? amongOwnProcesses() : withinHost();
  rendezvousInfo.addresses = {hostAddress(deriveKey(asText(id)))};
  rendezvousInfo.admission->job = jobOf(id);
  return rendezvousInfo;
}

UniqueId createRendezvousId() {
  // Otherwise the kernel might give this rendezvous the port that rank 0 is about to need.
  const std::string address = settings::kCommId.string();
  const File reserved = address.empty() ? File() : reservePort(AddressText::parse(address).resolve().front());
  return openRendezvousFor(processHash());
}

UniqueId createSharedId() { return openRendezvousFor(kSharedId); }

UniqueId createSharedPublicId() {
  const auto jobKey = makeRandom<Key>();
  const auto name = makeRandom<Token>();
  const auto listenAs = [&](RendezvousInfo rendezvousInfo, const Address& address) {
    rendezvousInfo.admission->job = name;
    return extendRendezvous(jobKey, {address}, rendezvousInfo.key, *rendezvousInfo.admission).at(0);
  };
  const RendezvousInfo acrossHosts = withSecret();
  Address outward = outwardAddress();
  openRendezvous({}, jobKey);
  try {
    listenAs(withinHost(), Address::local(name));
    if (!outward.empty()) outward = listenAs(acrossHosts, outward);
  } catch (...) {
    closeRendezvousIfEmpty(jobKey);
    throw;
  }
  Writer writer;
  outward.write(writer.put(kPublicMark).put(name).put(hostHash()));
  return toId(writer.put(signatureOf(acrossHosts.key, name, outward)).take());
}

UniqueId readPublicId(std::string_view stored) {
  constexpr std::string_view kName = "id in PyTorch's store";
  Reader reader(stored, kName);
  reader.require(reader.get<IdMark>() == kPublicMark);
  return Reader(stored, kName).get<UniqueId>();
}

UniqueId hostLocalId(std::string_view seed) { return toId(Writer().put(kHostMark).put(deriveKey(seed)).take()); }

}  // namespace weft::detail
