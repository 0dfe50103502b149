#include "base/file.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <unordered_set>

#include "base/errors.hpp"
#include "base/per_process.hpp"

namespace weft::detail {

namespace {

struct OpenFiles {
  std::mutex mutex;
  std::unordered_set<int> descriptors;
};

OpenFiles& openFiles();

void disownInChild() {
  OpenFiles& files = openFiles();
  const int dead = open("/dev/null", O_RDWR | O_CLOEXEC);
  for (const int descriptor : files.descriptors) {
    if (dup3(dead, descriptor, O_CLOEXEC) < 0) close(descriptor);  // No descriptor was left for `dead`.
  }
  close(dead);
  files.descriptors.clear();  // The child may close them, and reuse their numbers.
  files.mutex.unlock();
}

OpenFiles& openFiles() {
  static OpenFiles& files = *[] {
    pthread_atfork([] { openFiles().mutex.lock(); }, [] { openFiles().mutex.unlock(); }, disownInChild);
    return new OpenFiles;
  }();
  return files;
}

/// Another thread may have closed a standard descriptor after they were reserved.
int movedAboveStandard(int descriptor) {
  const int moved = descriptor <= STDERR_FILENO ? fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1) : -1;
  if (moved < 0) return descriptor;
  close(descriptor);
  return moved;
}

}  // namespace

File::File(int descriptor) : descriptor_(movedAboveStandard(descriptor)) {
  const std::scoped_lock lock(openFiles().mutex);
  openFiles().descriptors.insert(descriptor_);
}

File::~File() {
  if (descriptor_ < 0) return;
  const std::scoped_lock lock(openFiles().mutex);
  openFiles().descriptors.erase(descriptor_);
  close(descriptor_);
}

File File::duplicate() const {
  return File(checkSystem(fcntl(descriptor_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "duplicate a file descriptor"));
}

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
