#include "base/key.hpp"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <sys/random.h>

#include "base/errors.hpp"

namespace weft::detail {

void fillRandom(std::span<uint8_t> bytes) { checkSystem(getentropy(bytes.data(), bytes.size()), "get random bytes"); }

Key authenticate(const Key& key, std::string_view message) {
  // The service thread may answer a handshake while the process exits, so OpenSSL must not be torn down then.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  Key proof;
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), reinterpret_cast<const uint8_t*>(message.data()),
           message.size(), proof.data(), nullptr) == nullptr) {
    throwError(ErrorCode::SystemError, "OpenSSL could not compute HMAC-SHA-256");
  }
  return proof;
}

Key deriveKey(std::string_view seed) { return authenticate(Key{}, seed); }

bool sameProof(const Key& left, const Key& right) { return CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0; }

std::string toHex(std::span<const uint8_t> bytes) {
  std::string digits;
  for (const uint8_t byte : bytes) digits += text("{:02x}", byte);
  return digits;
}

}  // namespace weft::detail
