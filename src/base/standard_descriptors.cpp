#include "base/standard_descriptors.hpp"

#include <fcntl.h>

#include "base/per_process.hpp"

namespace weft::detail {

namespace {

struct Placeholders {
  std::mutex mutex;
  int users = 0;
  std::vector<int> descriptors;
};

}  // namespace

ReservedStandardDescriptors::ReservedStandardDescriptors() {
  auto& placeholders = perProcess<Placeholders>();
  const std::scoped_lock lock(placeholders.mutex);
  ++placeholders.users;
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    if (fcntl(number, F_GETFD) >= 0) continue;
    if (const int made = open("/", O_PATH | O_CLOEXEC); made >= 0) placeholders.descriptors.push_back(made);
  }
}

ReservedStandardDescriptors::~ReservedStandardDescriptors() {
  auto& placeholders = perProcess<Placeholders>();
  const std::scoped_lock lock(placeholders.mutex);
  if (--placeholders.users > 0) return;
  const int code = errno;
  for (const int descriptor : placeholders.descriptors) {
    // The program may have put a file of its own there meanwhile.
    if (const int flags = fcntl(descriptor, F_GETFL); flags >= 0 && (flags & O_PATH) != 0) close(descriptor);
  }
  placeholders.descriptors.clear();
  errno = code;
}

}  // namespace weft::detail
