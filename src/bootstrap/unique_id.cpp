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
Meeting amongOwnProcesses() {
  Meeting meeting{deriveKey("own user"), {}, true, ""};
  meeting.admission = {.needsOwnUser = true,
                       .advice = "Run all ranks as one user, and give them all the same WEFT_SECRET or none"};
  return meeting;
}

Meeting withSecret() {
  const Secret secret = Secret::load();
  Meeting meeting{secret.key, {}, true, ""};
  meeting.admission = {.isSecretGiven = secret.isGiven, .advice = secret.advice};
  return meeting;
}

/// Needs no key file, so it also works without a home folder.
Meeting withinHost() { return settings::kSecret.string().empty() ? amongOwnProcesses() : withSecret(); }

Meeting atAddressForId(const std::string& address, const UniqueId& id) {
  Meeting meeting = Meeting::atAddress(address);
  meeting.admission->job = jobOf(id);
  return meeting;
}

Meeting underOpenedId(const UniqueId& id, Reader& reader) {
  const auto key = reader.get<Key>();
  const bool sameHost = reader.get<uint64_t>() == hostHash();
  const Address outward = Address::read(reader);
  const auto creator = reader.get<uint64_t>();
  Meeting meeting{key, {sameHost || outward.empty() ? hostAddress(key) : outward}, false, ""};
  if (const std::string address = settings::kCommId.string(); creator != kSharedId && !address.empty()) {
    meeting.interface = AddressText::parse(address).interface;
    meeting.isOwnId = creator == processHash();
    meeting.atCommId = [address, id] {
      Meeting there = atAddressForId(address, id);
      there.admission->takesOwnIds = true;
      return there;
    };
  }
  return meeting;
}

/// Signs a public id. Otherwise an attacker could give ranks another address, and pass their handshakes on to rank 0.
Key signatureOf(const Key& secret, const Token& name, const Address& outward) {
  return authenticate(secret, text("public id {} {}", toHex(name), outward.empty() ? "" : outward.toString()));
}

Meeting underPublicId(Reader& reader) {
  const auto name = reader.get<Token>();
  const bool sameHost = reader.get<uint64_t>() == hostHash();
  const Address outward = Address::read(reader);
  const bool isLocal = sameHost || outward.empty();
  Meeting meeting = isLocal ? withinHost() : withSecret();
  const bool isSigned = sameProof(reader.get<Key>(), signatureOf(meeting.key, name, outward));
  // It dials all the same, so that rank 0 too learns that the keys differ.
  if (!isSigned && !meeting.admission->needsOwnUser) meeting.key = makeRandom<Key>();
  meeting.addresses = {isLocal ? Address::local(name) : outward};
  meeting.openedByRankZero = false;
  meeting.admission->job = name;
  return meeting;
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

Meeting Meeting::atAddress(std::string_view address) {
  const AddressText parsed = AddressText::parse(address);
  const std::vector<Address> addresses = parsed.resolve();
  const Address& first = addresses.front();
  Meeting meeting = first.isLoopback() ? withinHost() : withSecret();
  meeting.addresses = addresses;
  meeting.interface = parsed.interface;
  meeting.admission->job = jobOf({});
  if (!first.isLoopback()) return meeting;

  // Only a Unix socket tells who its peer is, and its name reaches as far as loopback does. Rank 0 listens at both, so
  // that a rank finds out if only one of the two has WEFT_SECRET.
  const Address local = hostAddress(deriveKey(first.toString()));
  meeting.named = first;
  meeting.listensAt = {first, local};
  if (meeting.admission->needsOwnUser) {
    meeting.addresses = {local};
    meeting.listensAt = {local, first};
  }
  return meeting;
}

Meeting Meeting::underId(const UniqueId& id) {
  Reader reader(asText(id), "unique id");
  const auto mark = reader.get<IdMark>();
  if (mark == kOpenedMark) return underOpenedId(id, reader);
  if (mark == kPublicMark) return underPublicId(reader);
  if (const std::string address = settings::kCommId.string(); mark != kHostMark && !address.empty()) {
    return atAddressForId(address, id);
  }
  // Such an id may be easy to guess.
  Meeting meeting = mark == kHostMark ? amongOwnProcesses() : withinHost();
  meeting.addresses = {hostAddress(deriveKey(asText(id)))};
  meeting.admission->job = jobOf(id);
  return meeting;
}

UniqueId createRendezvousId() {
  // Otherwise the kernel might give this rendezvous the port that rank 0 is about to need.
  const std::string address = settings::kCommId.string();
  const File reserved = address.empty() ? File() : reservePort(AddressText::parse(address).resolve().front());
  return openRendezvousFor(processHash());
}

UniqueId openMeeting() { return openRendezvousFor(kSharedId); }

UniqueId openMeetingWithPublicId() {
  const auto jobKey = makeRandom<Key>();
  const auto name = makeRandom<Token>();
  const auto listenAs = [&](Meeting meeting, const Address& address) {
    meeting.admission->job = name;
    return extendRendezvous(jobKey, {address}, meeting.key, *meeting.admission).at(0);
  };
  const Meeting acrossHosts = withSecret();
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
