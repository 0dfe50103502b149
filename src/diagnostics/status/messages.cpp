#include "diagnostics/status/messages.hpp"

#include <sys/stat.h>

namespace weft::detail {

namespace {

/// The protocol's version. The link's key is derived from it, so different versions refuse each other.
constexpr std::string_view kStatusMark = "weft status 2";

}  // namespace

Address statusAddress(int process) {
  struct stat numbering{};  // Containers may share a network and not their process ids.
  stat("/proc/self/ns/pid", &numbering);
  return Address::local(deriveToken(Key{}, text("status {} {} {}", geteuid(), numbering.st_ino, process)));
}

LinkOptions statusOptions() { return {deriveKey(kStatusMark), kStatusSilenceLimit, kMaxReportBytes, true}; }

Bytes serializeReport(const RankStatus& status) {
  Writer writer;
  writer.putBytes(status.fault).put(status.collectives);
  writer.put<uint8_t>(status.isInCall ? 1 : 0).put<uint8_t>(status.isMoving ? 1 : 0);
  writer.put<uint32_t>(status.calls.size());
  for (const RankStatus::Call& call : status.calls) writer.put(call.number).put<int32_t>(call.peer).putBytes(call.text);
  writer.put<uint32_t>(status.waits.size());
  for (const RankStatus::Wait& wait : status.waits) {
    writer.put<int32_t>(wait.peer)
        .put(static_cast<int64_t>(wait.seconds * 1000))
        .putBytes(wait.awaited)
        .putBytes(wait.call);
  }
  return writer.take();
}

RankStatus readReport(Reader& reader) {
  const auto getText = [&] { return printable(reader.getString()); };
  RankStatus status{.presence = RankStatus::Presence::Answered,
                    .fault = getText(),
                    .collectives = reader.get<uint64_t>(),
                    .isInCall = reader.get<uint8_t>() != 0,
                    .isMoving = reader.get<uint8_t>() != 0};
  for (auto left = reader.get<uint32_t>(); left > 0; --left) {
    status.calls.push_back({reader.get<uint64_t>(), reader.get<int32_t>(), getText()});
  }
  for (auto left = reader.get<uint32_t>(); left > 0; --left) {
    status.waits.push_back(
        {reader.get<int32_t>(), static_cast<double>(reader.get<int64_t>()) / 1000, getText(), getText()});
  }
  return status;
}

}  // namespace weft::detail
