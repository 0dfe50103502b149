#include "base/serialization.hpp"

#include <array>

namespace weft::detail {

namespace {

constexpr uint32_t kMark = 0x54464557;  // "WEFT"
constexpr uint16_t kVersion = 2;
constexpr size_t kMaxFaultBytes = 4096;

struct Envelope {
  uint32_t mark;
  Descriptor type;
  uint16_t version;
  uint64_t bodyBytes;
  uint64_t checksum;
};

constexpr std::array kNames{"Endpoint", "RegisteredMemory", "SemaphoreStub", "refusal"};

const char* descriptorName(Descriptor type) { return kNames[static_cast<size_t>(type)]; }

}  // namespace

Writer& Writer::putRaw(ByteView bytes) {
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  return *this;
}

Writer& Writer::putFault(const Fault& fault) {
  return put(fault.code)
      .put<int32_t>(fault.culprit)
      .put<uint8_t>(fault.isAttributed ? 1 : 0)
      .put(fault.rootCause)
      .putBytes(std::string_view(fault.message).substr(0, kMaxFaultBytes));
}

ByteView Reader::getRaw(size_t size) {
  if (size > rest_.size()) throwInvalid("the {} is cut short", what_);
  const ByteView taken = rest_.first(size);
  rest_ = rest_.subspan(size);
  return taken;
}

std::string Reader::getString(size_t maxBytes) {
  const ByteView bytes = getBytes();
  require(bytes.size() <= maxBytes);
  return {bytes.begin(), bytes.end()};
}

Fault Reader::getFault() {
  const ErrorCode code = getEnum(ErrorCode::ExecutorError);
  const auto culprit = get<int32_t>();
  const bool isAttributed = get<uint8_t>() != 0;
  const auto rootCause = get<uint64_t>();
  return {code, printable(getString(kMaxFaultBytes)), culprit, isAttributed, rootCause};
}

void Reader::require(bool valid) const {
  if (!valid) throwInvalid("the {} holds a value that makes no sense", what_);
}

uint64_t hashOf(ByteView bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

Bytes seal(Descriptor type, ByteView body) {
  return Writer().put(Envelope{kMark, type, kVersion, body.size(), hashOf(body)}).putRaw(body).take();
}

std::optional<Descriptor> typeOfSealed(ByteView sealed) {
  if (sealed.size() < sizeof(Envelope)) return std::nullopt;
  const auto envelope = Reader(sealed, "descriptor").get<Envelope>();
  if (envelope.mark != kMark || static_cast<size_t>(envelope.type) >= kNames.size()) return std::nullopt;
  return envelope.type;
}

Reader unseal(Descriptor type, ByteView sealed) {
  const char* name = descriptorName(type);
  if (sealed.size() < sizeof(Envelope)) {
    throwInvalid("the serialized {} is cut short: it has only {} bytes", name, sealed.size());
  }
  const std::optional<Descriptor> found = typeOfSealed(sealed);
  if (!found) throwInvalid("these bytes are not a serialized {}: Weft did not write them", name);
  if (*found != type) throwInvalid("these bytes are a serialized {}, not a {}", descriptorName(*found), name);

  Reader reader(sealed, name);
  const auto envelope = reader.get<Envelope>();
  const size_t bodyBytes = reader.rest().size();
  if (envelope.version != kVersion) {
    throwInvalid("the serialized {} has version {}, and this Weft reads version {}; use one release on all ranks", name,
                 envelope.version, kVersion);
  }
  if (bodyBytes != envelope.bodyBytes) {
    throwInvalid("the serialized {} is {}: its body has {} bytes instead of {}", name,
                 bodyBytes < envelope.bodyBytes ? "cut short" : "too long", bodyBytes, envelope.bodyBytes);
  }
  if (hashOf(reader.rest()) != envelope.checksum) throwInvalid("the serialized {} is damaged", name);
  return reader;
}

}  // namespace weft::detail
