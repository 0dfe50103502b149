#include "bootstrap/meeting.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "bootstrap/rendezvous.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

using IdMark = std::array<char, 8>;

// The last character is the version. An id that starts with neither is of the user's own choosing.
constexpr IdMark kOpenedMark{'w', 'e', 'f', 't', '-', 'i', 'd', '1'};
constexpr IdMark kHostMark{'w', 'e', 'f', 't', '-', 'h', 'o', '1'};

UniqueId toId(const Bytes& bytes) {
  UniqueId id{};
  std::ranges::copy(bytes, id.begin());
  return id;
}

/// Anyone on the host can list socket names, so the name must not give the key away.
Address hostAddress(const Key& key) {
  Token name;
  std::copy_n(authenticate(key, "socket name").begin(), name.size(), name.begin());
  return Address::local(name);
}

}  // namespace

Meeting Meeting::atAddress(std::string_view address) {
  const AddressText parsed = AddressText::parse(address);
  const std::string secret = settings::kSecret.string();
  Meeting meeting{deriveKey("secret " + secret), parsed.resolve(), true, parsed.interface};
  if (secret.empty() && !meeting.addresses.front().isLoopback()) {
    log(LogLevel::Warning, text("WEFT_SECRET is not set, so anyone who can reach {} can join this job",
                                meeting.addresses.front().toString()));
  }
  return meeting;
}

Meeting Meeting::underId(const UniqueId& id) {
  Reader reader(asText(id), "unique id");
  const auto mark = reader.get<IdMark>();
  if (mark == kOpenedMark) {
    const auto key = reader.get<Key>();
    const bool sameHost = reader.get<uint64_t>() == hostHash();
    const Address outward = Address::read(reader);
    return {key, {sameHost || outward.empty() ? hostAddress(key) : outward}, false, ""};
  }
  if (const std::string address = settings::kCommId.string(); mark != kHostMark && !address.empty()) {
    Meeting meeting = atAddress(address);
    meeting.key = authenticate(meeting.key, asText(id));
    return meeting;
  }
  const Key key = deriveKey(asText(id));
  return {key, {hostAddress(key)}, true, ""};
}

UniqueId createMeetingId() {
  // With a fixed address every rank may make the id itself, so they must all get the same one.
  return settings::kCommId.string().empty() ? openMeeting() : UniqueId{};
}

UniqueId openMeeting() {
  const auto key = makeRandom<Key>();
  std::vector<Address> addresses{hostAddress(key)};
  Address outward = outwardAddress();
  if (!outward.empty()) addresses.push_back(outward);
  const std::vector<Address> bound = openRendezvous(addresses, key);
  if (!outward.empty()) outward = bound.back();

  Writer writer;
  outward.write(writer.put(kOpenedMark).put(key).put(hostHash()));
  return toId(writer.take());
}

UniqueId hostMeetingId(std::string_view seed) { return toId(Writer().put(kHostMark).put(deriveKey(seed)).take()); }

}  // namespace weft::detail
