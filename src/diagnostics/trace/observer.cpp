#include "diagnostics/trace/observer.hpp"

#include "platform/profiler.hpp"

namespace weft::detail {

namespace {

/// A batch's messages lie within each other. Viewers drop what is nested too deeply, so the rest are instants.
constexpr size_t kMaxNestedMessages = 16;

std::string argumentsOf(const CallFacts& call, uint64_t number, int peer) {
  std::string json = text(R"("number":{})", number);
  if (call.hasElements()) json += text(R"(,"count":{},"type":"{}")", call.count, nameOf(call.type));
  if (reduces(call.collective)) json += text(R"(,"op":"{}")", call.op);
  if (hasRoot(call.collective)) json += text(R"(,"root":{})", call.root);
  if (peer >= 0) json += text(R"(,"peer":{})", peer);
  return json;
}

}  // namespace

Observer::Span::~Span() {
  for (size_t level = 0; level < depth_; ++level) {
    if (observer_.isProfiled_) endProfilerRange();
    if (observer_.track_) observer_.track_->end();
  }
}

std::unique_ptr<Observer> Observer::open(const TeamHeading& team, int rank, Duration timeout) {
  std::unique_ptr<Track> track = Track::open(team, rank, timeout);
  return track || isProfilerAttached() ? std::make_unique<Observer>(std::move(track)) : nullptr;
}

Observer::Observer(std::unique_ptr<Track> track) : track_(std::move(track)), isProfiled_(isProfilerAttached()) {}

Observer::Span Observer::collective(uint64_t signature, uint64_t number, std::span<const Transfer> parts) {
  CallFacts call = *readSignature(signature);
  for (const Transfer& part : parts) call.count += part.sends ? part.bytes / sizeOf(call.type) : 0;
  show(call, number, -1, true);
  return {*this, 1};
}

Observer::Span Observer::messages(std::span<const Transfer> transfers) {
  size_t shown = 0;
  for (const Transfer& each : transfers) {
    const uint64_t number = ++messageCounts_[{each.peer, each.sends}];
    show(*readSignature(each.ownCall), number, each.peer, ++shown <= kMaxNestedMessages);
  }
  return {*this, std::min(shown, kMaxNestedMessages)};
}

void Observer::noteFault(const Fault& fault) const {
  if (track_) track_->markFault(fault);
}

void Observer::show(const CallFacts& call, uint64_t number, int peer, bool lasts) {
  if (track_) {
    const std::string arguments = argumentsOf(call, number, peer);
    if (lasts) {
      track_->begin(call.name, arguments);
    } else {
      track_->mark(call.name, arguments);
    }
  }
  if (!isProfiled_) return;
  beginProfilerRange(call.describe() + (peer >= 0 ? text(" with rank {}", peer) : ""), number);
  if (!lasts) endProfilerRange();
}

}  // namespace weft::detail
