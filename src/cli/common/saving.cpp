#include "cli/common/saving.hpp"

#include <dirent.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <memory>
#include <random>
#include <weft/errors.hpp>

namespace weft::cli {

namespace {

[[noreturn]] void failToSave(const std::string& path, int code) {
  throw SysError(fmt::format("cannot write \"{}\"", path), code);
}

/// Where the links at `path` end, whether or not a file is there yet.
std::filesystem::path destinationOf(const std::string& path) {
  constexpr int kMostLinks = 40;
  if (path.empty()) failToSave(path, ENOENT);
  std::filesystem::path file = std::filesystem::absolute(path);
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code isNoLink;
    const std::filesystem::path next = std::filesystem::read_symlink(file, isNoLink);
    if (isNoLink) return file;
    file = file.parent_path() / next;
  }
  failToSave(path, ELOOP);
}

/// A new file beside the one that it may replace. While it exists, this thread blocks termination signals.
class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& path)
      : path_(path),
        destination_(destinationOf(path)),
        own_(destination_.parent_path() / fmt::format(".weft-{:08x}", std::random_device("/dev/urandom")())) {
    struct stat old{};
    const bool replaces = stat(destination_.c_str(), &old) == 0;
    if (!replaces && errno != ENOENT) failToSave(path, errno);
    if (replaces && !S_ISREG(old.st_mode)) {
      throw Error(fmt::format("cannot write \"{}\": it is not a regular file", path), ErrorCode::InvalidUsage);
    }
    if (replaces && access(destination_.c_str(), W_OK) != 0) failToSave(path, errno);

    sigset_t requests;
    sigemptyset(&requests);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&requests, signal);
    pthread_sigmask(SIG_BLOCK, &requests, &heldBefore_);
    file_ = std::fopen(own_.c_str(), "wxe");
    if (file_ == nullptr) {
      const int code = errno;
      pthread_sigmask(SIG_SETMASK, &heldBefore_, nullptr);
      failToSave(path, code);
    }
    if (replaces) fchmod(fileno(file_), old.st_mode & ACCESSPERMS);
  }

  ~TemporaryFile() {
    static_cast<void>(std::fclose(file_));
    unlink(own_.c_str());
    pthread_sigmask(SIG_SETMASK, &heldBefore_, nullptr);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  void commit(const std::string& contents) {
    if (std::fwrite(contents.data(), 1, contents.size(), file_) != contents.size() || std::fflush(file_) != 0 ||
        fsync(fileno(file_)) != 0 || std::rename(own_.c_str(), destination_.c_str()) != 0) {
      failToSave(path_, errno);
    }
  }

 private:
  std::string path_;
  std::filesystem::path destination_;
  std::filesystem::path own_;
  sigset_t heldBefore_{};
  std::FILE* file_ = nullptr;
};

}  // namespace

void checkCanSave(const std::string& path) { const TemporaryFile trial(path); }

void makeFoldersFor(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(destinationOf(path).parent_path(), error);
  if (error) failToSave(path, error.value());
}

void save(const std::string& path, const std::function<std::string()>& compose) {
  // The lock is the folder's, because the file is replaced.
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(destinationOf(path).parent_path().c_str()), closedir);
  if (folder) flock(dirfd(folder.get()), LOCK_EX);
  const std::string contents = compose();
  TemporaryFile(path).commit(contents);
}

}  // namespace weft::cli
