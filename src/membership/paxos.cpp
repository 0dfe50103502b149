#include "membership/paxos.hpp"

namespace weft::detail {

void writeValues(Writer& writer, const RankValues& values) {
  writer.put<uint32_t>(values.size());
  for (const auto& [rank, value] : values) writer.put<int32_t>(rank).putBytes(value);
}

RankValues readValues(Reader& reader) {
  RankValues values;
  for (auto left = reader.get<uint32_t>(); left > 0; --left) {
    Bytes& value = values[reader.get<int32_t>()];
    const ByteView read = reader.getBytes();
    value.assign(read.begin(), read.end());
  }
  return values;
}

Bytes serializeDecision(const Decision& decision) {
  Writer writer;
  writeValues(writer, decision.values);
  return writer.put<uint8_t>(decision.isKnownToAll ? 1 : 0).take();
}

Decision readDecision(Reader& reader) { return {readValues(reader), reader.get<uint8_t>() != 0}; }

bool isMajority(const std::vector<int>& inFavour, const std::vector<int>& counted) {
  if (inFavour.empty() || 2 * inFavour.size() < counted.size()) return false;
  return 2 * inFavour.size() > counted.size() || inFavour.front() == counted.front();
}

}  // namespace weft::detail
