#include "diagnostics/trace/track.hpp"

#include <openssl/asn1.h>

#include <weft/utils.hpp>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"

namespace weft::detail {

namespace {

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

std::unique_ptr<Track> Track::open(const TeamHeading& team, int rank, Duration timeout) {
  const std::string path = settings::kTrace.path();
  if (path.empty()) return nullptr;
  std::shared_ptr<TraceFile> file;
  try {
    file = TraceFile::open(path);
    return std::make_unique<Track>(file, team, rank, timeout);
  } catch (const SysError& error) {
    if (!file && error.getErrorCode() != ENOSPC && error.getErrorCode() != EDQUOT) throw;
    warnOfLostTrace(rank, error);
    return nullptr;
  }
}

Track::Track(std::shared_ptr<TraceFile> file, const TeamHeading& team, int rank, Duration timeout)
    : file_(std::move(file)),
      diskTimeout_(std::min<Duration>(timeout / 4, std::chrono::seconds(30))),  // Peers must not time out meanwhile.
      process_(std::bit_cast<uint32_t>(team.name) / 4 + 1),
      rank_(rank),
      firstPage_(file_->addPages(1, diskTimeout_)) {
  const auto named = [this](std::string_view kind, const std::string& name) {
    return event('M', kind, R"("name":)" + jsonString(name, kMaxShortText));
  };
  const std::string title = text("team {}, {} rank{} on the {}", toHex(team.name), team.ranks,
                                 team.ranks > 1 ? "s" : "", team.onGpu != 0 ? "GPU" : "CPU");
  file_->write(firstPage_,
               named("process_name", title) +
                   named("thread_name", text("rank {}, process {} on {}", rank, ownProcess(), getHostName(256, '\0'))));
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
