#include "membership/motion.hpp"

namespace weft::detail {

void writeWords(Writer& writer, const Words& words) {
  writer.put<uint32_t>(words.size());
  for (const auto& [rank, word] : words) writer.put<int32_t>(rank).putBytes(word);
}

Words readWords(Reader& reader) {
  Words words;
  for (auto left = reader.get<uint32_t>(); left > 0; --left) {
    Bytes& word = words[reader.get<int32_t>()];
    const ByteView read = reader.getBytes();
    word.assign(read.begin(), read.end());
  }
  return words;
}

Bytes serializeDecision(const Decision& decision) {
  Writer writer;
  writeWords(writer, decision.words);
  return writer.put<uint8_t>(decision.isKnownToAll ? 1 : 0).take();
}

Decision readDecision(Reader& reader) { return {readWords(reader), reader.get<uint8_t>() != 0}; }

bool isMajority(const std::vector<int>& inFavour, const std::vector<int>& counted) {
  if (inFavour.empty() || 2 * inFavour.size() < counted.size()) return false;
  return 2 * inFavour.size() > counted.size() || inFavour.front() == counted.front();
}

}  // namespace weft::detail
