// Makes one wait that nobody answers, and fails unless it gives up. Their limit is fixed, so this program brings a
// clock that hurries.

#include <mscclpp/concurrency_device.hpp>
#include <mscclpp/copy_device.hpp>
#include <string>

namespace {

time_t seconds = 0;

bool givesUp(const std::string& wait) {
  if (wait == "syncer") {
    mscclpp::DeviceSyncer syncer{};
    if (syncer.sync(3)) return false;
    const time_t brokenAt = seconds;
    return !syncer.sync(3) && !syncer.sync(3) && seconds == brokenAt;
  }
  if (wait == "semaphore") {
    mscclpp::DeviceSemaphore semaphore{};
    if (semaphore.acquire() || semaphore.acquire()) return false;
    semaphore.release();
    return semaphore.acquire();
  }
  if (wait == "packets") {
    const mscclpp::LLPacket packet{};
    char data = 0;
    return !mscclpp::copyFromPackets(&data, &packet, 1, 0, 1, 7);
  }
  MSCCLPP_ASSERT_DEVICE(wait == "poll", "there is no such wait");
  // A negative count lifts the limit.
  POLL_MAYBE_JAILBREAK(seconds < 2000, -1)
  return seconds >= 2000 && !WEFT_POLL_WHILE(true, 1);
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): those of libc are reserved
extern "C" int clock_gettime(clockid_t /*clock*/, timespec* now) noexcept {
  *now = {seconds += 100, 0};
  return 0;
}

int main(int argc, char** argv) { return argc == 2 && givesUp(argv[1]) && seconds > 600 ? 0 : 1; }
