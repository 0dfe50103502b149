#include "base/key.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/settings.hpp"

namespace weft::detail {

void fillRandom(std::span<uint8_t> bytes) { checkSystem(getentropy(bytes.data(), bytes.size()), "get random bytes"); }

Key authenticate(const Key& key, std::string_view message) {
  // The service thread may answer a handshake while the process exits, so OpenSSL must not be torn down then.
#ifdef WEFT_SELF_CONTAINED
  // The host's configuration is for its own OpenSSL, and may name providers that this copy cannot load.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
#else
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
#endif
  Key proof;
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), reinterpret_cast<const uint8_t*>(message.data()),
           message.size(), proof.data(), nullptr) == nullptr) {
    throwError(ErrorCode::SystemError, "OpenSSL could not compute HMAC-SHA-256");
  }
  return proof;
}

Key deriveKey(std::string_view seed) { return authenticate(Key{}, seed); }

Token deriveToken(const Key& key, std::string_view purpose) {
  Token token;
  std::copy_n(authenticate(key, purpose).begin(), token.size(), token.begin());
  return token;
}

bool sameProof(const Key& left, const Key& right) { return CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0; }

std::string toHex(std::span<const uint8_t> bytes) { return text("{:02x}", fmt::join(bytes, "")); }

namespace {

[[noreturn]] void refuseKeyFile(const std::string& path, std::string_view problem) {
  throwInvalid("the key file {} {}", printable(path), problem);
}

/// The file appears whole or not at all, and of several ranks that make it at once, the first wins.
void makeKeyFile(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) refuseKeyFile(path, "cannot be made: " + error.message());
  std::string draft = path.string() + ".XXXXXX";
  const ReservedStandardDescriptors reserved;
  const int descriptor = mkostemp(draft.data(), O_CLOEXEC);  // Its mode is 0600.
  if (descriptor < 0) refuseKeyFile(path, "cannot be made: " + describeErrno(errno));
  const File file(descriptor);
  const std::string line = toHex(makeRandom<Key>()) + "\n";
  // NFS has links but no exclusive rename, and some other file systems have only the latter.
  const bool isMade =
      write(file.get(), line.data(), line.size()) == std::ssize(line) && fsync(file.get()) == 0 &&
      (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST ||
       renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) == 0 || errno == EEXIST);
  const int code = errno;
  unlink(draft.c_str());
  if (!isMade) refuseKeyFile(path, "cannot be made: " + describeErrno(code));
}

std::string readKeyFile(const std::string& path) {
  const ReservedStandardDescriptors reserved;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuseKeyFile(path, "cannot be read: " + describeErrno(errno));
  const File file(descriptor);
  struct stat facts{};
  std::array<char, 4096> contents{};
  const ssize_t size = fstat(file.get(), &facts) == 0 ? read(file.get(), contents.data(), contents.size()) : -1;
  if (size < 0) refuseKeyFile(path, "cannot be read: " + describeErrno(errno));
  if (facts.st_uid != geteuid()) refuseKeyFile(path, "belongs to another user");
  if ((facts.st_mode & (S_IRWXG | S_IRWXO)) != 0) refuseKeyFile(path, "is open to other users, and needs chmod 600");
  const std::string_view secret = trimmed({contents.data(), static_cast<size_t>(size)});
  if (secret.empty()) refuseKeyFile(path, "is empty");
  return std::string(secret);
}

Key keyOfSecret(const std::string& secret) { return deriveKey("secret " + secret); }

}  // namespace

Secret Secret::load() {
  if (const std::string given = settings::kSecret.string(); !given.empty()) {
    return {keyOfSecret(given), true, "Give all ranks the same WEFT_SECRET"};
  }
  constexpr const char* kAdvice = "Give all ranks the same random WEFT_SECRET";
  try {
    const ReservedStandardDescriptors reserved;
    const std::string folder = configFolder();
    if (folder.empty()) throwInvalid("there is no place for a key file, since HOME is not set");
    const std::string path = folder + "/secret";
    if (access(path.c_str(), F_OK) != 0) makeKeyFile(path);
    return {keyOfSecret(readKeyFile(path)), false,
            text("{}, or copy the key file {} to all hosts", kAdvice, printable(path))};
  } catch (const Error& error) {
    return {makeRandom<Key>(), false, text("{}, because {}", kAdvice, messageOf(error))};
  }
}

}  // namespace weft::detail
