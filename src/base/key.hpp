#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace weft::detail {

/// A secret key, or an HMAC that proves one.
using Key = std::array<uint8_t, 32>;
/// A name that nobody can guess.
using Token = std::array<uint8_t, 16>;

void fillRandom(std::span<uint8_t> bytes);

template <class Array>
Array makeRandom() {
  Array bytes;
  fillRandom(bytes);
  return bytes;
}

/// HMAC-SHA-256.
Key authenticate(const Key& key, std::string_view message);
/// A key that depends on nothing but `seed`.
Key deriveKey(std::string_view seed);
/// A name that depends on `key` and `purpose`, and does not reveal the key.
Token deriveToken(const Key& key, std::string_view purpose);
/// Compares in constant time.
bool sameProof(const Key& left, const Key& right);

std::string toHex(std::span<const uint8_t> bytes);

inline std::string_view asText(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The key with which ranks on different hosts authenticate when they share no random id.
struct Secret {
  /// `WEFT_SECRET`, else the user's key file, which is made at first use. If that fails, the key is a random one. No
  /// other rank has it, so all ranks learn that their keys differ, and none waits for one that gave up early.
  static Secret load();

  Key key;
  /// Whether it is `WEFT_SECRET`.
  bool isGiven;
  /// What to tell the user if another rank's differs.
  std::string advice;
};

}  // namespace weft::detail
