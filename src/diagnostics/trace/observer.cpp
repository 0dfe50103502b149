#include "diagnostics/trace/observer.hpp"

#include "platform/profiler.hpp"

namespace weft::detail {

namespace {

/// A batch's messages lie within each other. Viewers drop what is nested too deeply, so the rest are instants.
constexpr size_t kMaxNestedMessages = 16;

std::string argumentsOf(const CallFacts& call, uint64_t number, int peer, std::string_view algorithm) {
  std::string json = text(R"("number":{})", number);
  if (call.hasElements()) json += text(R"(,"count":{},"type":"{}")", call.count, nameOf(call.type));
  if (call.info.reduces) json += text(R"(,"op":"{}")", nameOf(call.op));
  if (hasRootInSignature(call.collective)) json += text(R"(,"root":{})", call.root);
  if (peer >= 0) json += text(R"(,"peer":{})", peer);
  if (!algorithm.empty()) json += text(R"(,"algorithm":"{}")", algorithm);
  return json;
}

}  // namespace

std::unique_ptr<Observer> Observer::open(const TeamHeading& team, int rank, const RankNames& names, Duration timeout) {
  std::unique_ptr<Track> track = Track::open(team, rank, names, timeout);
  return track || isProfilerAttached() ? std::make_unique<Observer>(std::move(track)) : nullptr;
}

Observer::Observer(std::unique_ptr<Track> track) : track_(std::move(track)), isProfiled_(isProfilerAttached()) {}

void Observer::showCollective(Span& span, uint64_t signature, uint64_t number, std::string_view algorithm,
                              std::span<const Transfer> parts) {
  CallFacts call = *readSignature(signature);
  for (const Transfer& part : parts) call.count += part.sends ? part.bytes / sizeOf(call.type) : 0;
  const std::scoped_lock lock(mutex_);
  show(call, number, -1, algorithm, true);
  span.observer_ = this;
  span.depth_ = 1;
}

void Observer::showMessages(Span& span, std::span<const Transfer> transfers, bool last) {
  const std::scoped_lock lock(mutex_);
  span.observer_ = this;
  for (const Transfer& each : transfers) {
    const bool lasts = last && span.depth_ < kMaxNestedMessages;
    show(*readSignature(each.ownCall), ++messageCounts_[{each.peer, each.sends}], each.peer, {}, lasts);
    span.depth_ += lasts ? 1 : 0;
  }
}

void Observer::end(size_t depth) {
  const std::scoped_lock lock(mutex_);
  for (size_t level = 0; level < depth; ++level) {
    if (isProfiled_) endProfilerRange();
    if (track_) track_->end();
  }
}

void Observer::noteFault(const Fault& fault) const {
  if (track_) track_->markFault(fault);
}

void Observer::show(const CallFacts& call, uint64_t number, int peer, std::string_view algorithm, bool lasts) {
  if (track_) {
    const std::string arguments = argumentsOf(call, number, peer, algorithm);
    if (lasts) {
      track_->begin(call.info.name, arguments);
    } else {
      track_->mark(call.info.name, arguments);
    }
  }
  if (!isProfiled_) return;
  beginProfilerRange(call.describe() + (peer >= 0 ? text(" with rank {}", peer) : ""), number);
  if (!lasts) endProfilerRange();
}

}  // namespace weft::detail
