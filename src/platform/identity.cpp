#include "platform/identity.hpp"

#include <sys/stat.h>

#include <array>
#include <bit>
#include <fstream>

#include "base/errors.hpp"
#include "base/key.hpp"
#include "base/per_process.hpp"
#include "base/serialization.hpp"
#include "base/settings.hpp"

namespace weft::detail {

namespace {

/// Empty where /proc is hidden. A passing failure must not make this host look like another.
std::string readBootId() {
  std::ifstream file("/proc/sys/kernel/random/boot_id");
  if (const int code = errno; !file && (code == EMFILE || code == ENFILE || code == ENOMEM))
    throw SysError("could not read this host's boot id", code);
  std::string boot;
  file >> boot;
  return boot;
}

}  // namespace

uint64_t hostHash() {
  if (const std::string given = settings::kHostId.string(); !given.empty()) return hashOf(given);
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  static const std::string kBoot = readBootId();
  struct stat network{};
  stat("/proc/thread-self/ns/net", &network);
  return hashOf(text("{} {} {}", name.data(), kBoot, network.st_ino));
}

uint64_t processHash() {
  struct Identity {
    uint64_t hash = std::bit_cast<uint64_t>(makeRandom<std::array<uint8_t, 8>>());
  };
  return perProcess<Identity>().hash;
}

}  // namespace weft::detail
