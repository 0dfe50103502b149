#include "platform/identity.hpp"

#include <sys/stat.h>

#include <array>
#include <bit>
#include <fstream>

#include "base/key.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "base/wire.hpp"

namespace weft::detail {

uint64_t hostHash() {
  if (const std::string given = settings::kHostId.string(); !given.empty()) return hashOf(given);
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network{};
  stat("/proc/thread-self/ns/net", &network);
  return hashOf(text("{} {} {}", name.data(), boot, network.st_ino));
}

uint64_t processHash() {
  struct Identity {
    uint64_t hash = std::bit_cast<uint64_t>(makeRandom<std::array<uint8_t, 8>>());
  };
  return perProcess<Identity>().hash;
}

}  // namespace weft::detail
