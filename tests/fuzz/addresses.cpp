// Addresses as users write them, and as they travel. What is accepted must mean the same when it is written again.

#include "bootstrap/rendezvous.hpp"
#include "fuzz/parser.hpp"

namespace weft::fuzz {
namespace {

using detail::Address;
using detail::AddressText;

std::vector<Address> sampleAddresses() {
  return {AddressText{"", "127.0.0.1", 5000}.resolve().front(), AddressText{"", "::1", 65535}.resolve().front()};
}

std::vector<Bytes> addressTexts() {
  std::vector<Bytes> seeds{bytesOf(" localhost:1 ")};
  for (const Address& address : sampleAddresses()) {
    for (const char* interface : {"", "lo:"}) seeds.push_back(bytesOf(interface + address.toString()));
  }
  return seeds;
}

void parseAddressText(ByteView input) {
  const AddressText parsed = AddressText::parse({input.data(), input.size()});
  expect(!parsed.host.empty() && parsed.port > 0 && parsed.port <= UINT16_MAX);
  // The system gets both as C strings, and must see all of them.
  expect((parsed.interface + parsed.host).find('\0') == std::string::npos);
  AddressText again{};
  expect(accepts(
      [&] { again = AddressText::parse(detail::text("{}:[{}]:{}", parsed.interface, parsed.host, parsed.port)); }));
  expect(again.interface == parsed.interface && again.host == parsed.host && again.port == parsed.port);
}

std::vector<Bytes> contacts() {
  std::vector<Address> addresses = sampleAddresses();
  addresses.emplace_back();
  std::vector<Bytes> seeds;
  for (const Address& address : addresses) {
    Writer writer;
    detail::Contact{1, standIn(0), address}.write(writer);
    seeds.push_back(writer.take());
  }
  return seeds;
}

void parseContact(ByteView input) {
  Reader reader(input, "contact");
  const detail::Contact contact = detail::Contact::read(reader);
  Writer again;
  contact.write(again);
  expect(std::ranges::equal(again.putRaw(reader.rest()).take(), input));
  if (contact.outward.empty()) return;
  const Address portless = contact.outward.withoutPort();
  expect(portless.toString().ends_with(":0") && portless.isLoopback() == contact.outward.isLoopback());
}

}  // namespace

const Parser kAddressText{addressTexts, parseAddressText};
const Parser kAddressBytes{contacts, parseContact};

}  // namespace weft::fuzz
