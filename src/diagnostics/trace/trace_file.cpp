#include "diagnostics/trace/trace_file.hpp"

#include <fcntl.h>
#include <openssl/asn1.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <weft/utils.hpp>
#include <weft/version.hpp>

#include "base/file.hpp"
#include "base/key.hpp"
#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "bootstrap/launcher.hpp"

namespace weft::detail {

namespace {

constexpr int kTraceFormat = 1;
constexpr std::string_view kClosing = "]\n";

/// The bytes that stand for the file's two locks.
enum class LockByte { Growing, Presence };

struct OpenTraces {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<TraceFile>> byPath;
};

[[noreturn]] void refusePath(const std::string& path, std::string_view expected, int code) {
  throw SysError(text("WEFT_TRACE is \"{}\", but must be {}", printable(path), expected), code);
}

File openForTrace(const std::string& path) {
  TraceFile::checkPath(path);
  const ReservedStandardDescriptors reserved;
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) refusePath(path, "a file that can be written", errno);
  return File(descriptor);
}

struct flock lockOn(LockByte byte, short type) {
  struct flock lock{};
  lock.l_type = type;
  lock.l_start = static_cast<off_t>(byte);
  lock.l_len = 1;
  return lock;
}

/// Such a lock belongs to the opening, so the program cannot drop it by closing the file, and a child does not keep it.
bool trySetLock(const File& file, LockByte byte, short type) {
  const struct flock lock = lockOn(byte, type);
  return fcntl(file.get(), F_OFD_SETLK, &lock) == 0;
}

/// Empty where the file system has no locks.
std::optional<bool> isHeldByOthers(const File& file, LockByte byte) {
  struct flock lock = lockOn(byte, F_WRLCK);
  if (fcntl(file.get(), F_OFD_GETLK, &lock) != 0) return std::nullopt;
  return lock.l_type != F_UNLCK;
}

struct stat statusOf(const File& file) {
  struct stat status{};
  checkSystem(fstat(file.get(), &status), "look at the file");
  return status;
}

/// The launcher's name for the job may be a secret.
std::string firstPage(const std::string& job) {
  const std::string name = job.empty() ? "" : toHex(authenticate(deriveKey(job), "trace")).substr(0, 16);
  std::string page = text(R"([{{"name":"weft_trace","ph":"M","args":{{"format":{},"weft":"{}","job":"{}"}}}})",
                          kTraceFormat, version(), name);
  page.resize(TraceFile::kPageBytes, ' ');
  return page;
}

// Places in a track's first page, and the longest texts that fit them.
constexpr uint64_t kEndOffset = 1024;
constexpr uint64_t kFaultOffset = 1536;
constexpr size_t kMaxShortText = 256;
constexpr size_t kMaxFaultText = 2304;

constexpr uint64_t kMostPagesAtOnce = 64;

/// A JSON string with about `maxBytes` of `value` at most. What is not UTF-8 becomes U+FFFD.
std::string jsonString(std::string_view value, size_t maxBytes) {
  std::string json = "\"";
  while (!value.empty() && json.size() < maxBytes) {
    unsigned long point = 0;
    const int length = UTF8_getc(reinterpret_cast<const unsigned char*>(value.data()), value.size(), &point);
    if (length <= 0 || point > 0x10ffff) {
      json += "\\ufffd";
    } else if (point < ' ' || point == '"' || point == '\\') {
      json += text("\\u{:04x}", point);
    } else {
      json += value.substr(0, length);
    }
    value.remove_prefix(std::max(length, 1));
  }
  return json + '"';
}

/// Since 1970, so that hosts agree, but never stepping back.
uint64_t traceNanoseconds() {
  static const Duration kOffset = std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  return (Clock::now().time_since_epoch() + kOffset).count();
}

void warnOfLostTrace(int rank, const SysError& error) {
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  log(LogLevel::Warning, text("rank {} goes on without its trace (WEFT_TRACE): {}", rank, error.what()));
}

void writeOrWarn(const TraceFile& file, uint64_t offset, const std::string& event, int rank) {
  try {
    file.write(offset, event);
  } catch (const SysError& error) {
    warnOfLostTrace(rank, error);
  }
}

}  // namespace

std::shared_ptr<TraceFile> TraceFile::open(const std::string& path) {
  auto& traces = perProcess<OpenTraces>();
  const std::scoped_lock lock(traces.mutex);
  std::shared_ptr<TraceFile>& trace = traces.byPath[path];
  if (!trace || statusOf(trace->file_).st_nlink == 0) trace = std::make_shared<TraceFile>(path);
  return trace;
}

void TraceFile::checkPath(const std::string& path) {
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) refusePath(path, "a regular file", S_ISDIR(status.st_mode) ? EISDIR : EINVAL);
  const std::string needed = exists ? path : (std::filesystem::path(path).parent_path() / ".").string();
  if (faccessat(AT_FDCWD, needed.c_str(), exists ? R_OK | W_OK : W_OK, AT_EACCESS) != 0) {
    refusePath(path, "a file that can be written", errno);
  }
}

TraceFile::TraceFile(const std::string& path) : file_(openForTrace(path)) {
  if (!isHeldByOthers(file_, LockByte::Presence).has_value())
    refusePath(path, "on a file system that has locks", errno);
}

uint64_t TraceFile::addPages(uint64_t pages, Duration waitLimit) {
  const std::scoped_lock lock(mutex_);
  const auto takeLock = [this] {
    if (trySetLock(file_, LockByte::Growing, F_WRLCK)) return true;
    if (errno != EAGAIN && errno != EACCES) checkSystem(-1, "lock the file");
    std::this_thread::sleep_for(std::chrono::microseconds(100));  // Each try may be a question to a file server.
    return false;
  };
  if (!Deadline(waitLimit).poll(takeLock)) throw SysError("another process keeps the file locked", ETIMEDOUT);
  const std::shared_ptr<void> locked(nullptr, [this](void*) { trySetLock(file_, LockByte::Growing, F_UNLCK); });
  if (!hasJoined_) joinJob();
  return append(std::string(pages * kPageBytes, ' '));
}

void TraceFile::joinJob() {
  const std::string job = Launch::nameOfJob();
  const std::string own = firstPage(job);
  std::string found(kPageBytes, '\0');
  const bool hasHeading = pread(file_.get(), found.data(), found.size(), 0) == std::ssize(found);
  const bool isThisJobs = (!job.empty() && found == own) || isHeldByOthers(file_, LockByte::Presence).value_or(true);
  if (!hasHeading || !isThisJobs) {
    checkSystem(ftruncate(file_.get(), 0), "empty the file");
    append(own);
  }
  checkSystem(trySetLock(file_, LockByte::Presence, F_RDLCK) ? 0 : -1, "lock the file");
  hasJoined_ = true;
}

uint64_t TraceFile::append(std::string pages) {
  // The bracket has a page to itself, and is missing if a process was killed in here.
  const uint64_t start = statusOf(file_).st_size / kPageBytes * kPageBytes;
  pages += kClosing;
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);  // Writing past it would end the process.
  if (start + pages.size() > limit.rlim_cur) throw SysError("could not write to the file", EFBIG);
  try {
    write(start, pages);
  } catch (const SysError&) {
    const std::string_view closing = start > 0 ? kClosing : "";
    if (ftruncate(file_.get(), start + closing.size()) == 0) write(start, closing);
    throw;
  }
  return start;
}

void TraceFile::write(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file_.get(), bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    bytes.remove_prefix(checkSystem(written, "write to the file"));
    offset += written;
  }
}

std::unique_ptr<Track> Track::open(const TeamHeading& team, int rank, const RankNames& names, Duration timeout) {
  const std::string path = settings::kTrace.path();
  if (path.empty()) return nullptr;
  std::shared_ptr<TraceFile> file;
  try {
    file = TraceFile::open(path);
    return std::make_unique<Track>(file, team, rank, names, timeout);
  } catch (const SysError& error) {
    if (!file && error.getErrorCode() != ENOSPC && error.getErrorCode() != EDQUOT) throw;
    warnOfLostTrace(rank, error);
    return nullptr;
  }
}

Track::Track(std::shared_ptr<TraceFile> file, const TeamHeading& team, int rank, const RankNames& names,
             Duration timeout)
    : file_(std::move(file)),
      diskTimeout_(std::min<Duration>(timeout / 4, std::chrono::seconds(30))),  // Peers must not time out meanwhile.
      process_(std::bit_cast<uint32_t>(team.id) / 4 + 1),
      rank_(rank),
      firstPage_(file_->addPages(1, diskTimeout_)) {
  const auto named = [this](std::string_view kind, const std::string& name) {
    return event('M', kind, R"("name":)" + jsonString(name, kMaxShortText));
  };
  const std::string title = text("team {}, {} rank{} on the {}", names.team(), team.ranks, team.ranks > 1 ? "s" : "",
                                 team.onGpu != 0 ? "GPU" : "CPU");
  const ProcessIdentity own = names.identityOf(rank);
  file_->write(firstPage_,
               named("process_name", title) +
                   named("thread_name", text("rank {}, process {} on {}", own.jobRank, own.process, own.host)));
}

void Track::begin(std::string_view name, std::string_view arguments) { append(event('B', name, arguments)); }

void Track::end() { append(event('E', "", "")); }

void Track::mark(std::string_view name, std::string_view arguments) { append(event('i', name, arguments)); }

void Track::markFault(const Fault& fault) const {
  const std::string culprit = fault.culprit >= 0 ? text(R"("culprit":{},)", fault.culprit) : "";
  const std::string arguments = text(R"("code":"{}",{}"message":{})", errorToString(fault.code), culprit,
                                     jsonString(fault.message, kMaxFaultText));
  writeInBackground(Output::Trace, file_->descriptor(),
                    [file = file_, offset = firstPage_ + kFaultOffset, json = event('i', "fault", arguments),
                     rank = rank_](size_t /*dropped*/) { writeOrWarn(*file, offset, json, rank); });
}

std::string Track::event(char phase, std::string_view name, std::string_view arguments) const {
  const uint64_t now = traceNanoseconds();
  std::string json = text(",\n{{\"ph\":\"{}\",\"pid\":{},\"tid\":{},\"ts\":{}.{:03}", phase, process_,
                          process_ + 1 + rank_, now / 1000, now % 1000);
  if (!name.empty()) json += text(R"(,"name":"{}","args":{{{}}})", name, arguments);
  return json + '}';
}

void Track::append(const std::string& event) {
  if (hasEnded_) return;
  constexpr uint64_t kPage = TraceFile::kPageBytes;
  try {
    if (next_ % kPage + event.size() > kPage) next_ += kPage - next_ % kPage;
    if (next_ == end_) {
      next_ = file_->addPages(pagesToAdd_, diskTimeout_);
      end_ = next_ + pagesToAdd_ * kPage;
      pagesToAdd_ = std::min(2 * pagesToAdd_, kMostPagesAtOnce);
    }
    file_->write(next_, event);
    next_ += event.size();
  } catch (const SysError& error) {
    hasEnded_ = true;
    warnOfLostTrace(rank_, error);
    writeOrWarn(*file_, firstPage_ + kEndOffset,
                this->event('i', "end of the trace", R"("reason":)" + jsonString(error.what(), kMaxShortText)), rank_);
  }
}

}  // namespace weft::detail
