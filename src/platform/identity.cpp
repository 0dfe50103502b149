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

const std::string& bootId() {
  static const std::string kBoot = readBootId();
  return kBoot;
}

std::string givenOrHostName() {
  if (std::string given = settings::kHostId.string(); !given.empty()) return given;
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

// The setting replaces only the name. Abstract sockets do not cross network namespaces, whatever it says.
uint64_t hostHash() {
  struct stat network{};
  stat("/proc/thread-self/ns/net", &network);
  return hashOf(text("{} {} {}", givenOrHostName(), bootId(), network.st_ino));
}

uint64_t machineHash() {
  return hashOf(text("{} {}", bootId().empty() ? givenOrHostName() : settings::kHostId.string(), bootId()));
}

uint64_t kernelHash() { return hashOf(bootId().empty() ? givenOrHostName() : bootId()); }

uint64_t processHash() {
  struct Identity {
    uint64_t hash = std::bit_cast<uint64_t>(makeRandom<std::array<uint8_t, 8>>());
  };
  return perProcess<Identity>().hash;
}

}  // namespace weft::detail
