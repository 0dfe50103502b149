#include "frontends/nccl/joined_streams.hpp"

#include <algorithm>

#include "frontends/nccl/errors.hpp"
#include "frontends/nccl/gpu.hpp"

namespace weft::nccl {

namespace {

std::vector<Stream> streamsBesides(Stream chosen, std::span<const Call> calls) {
  std::vector<Stream> others;
  for (const Call& call : calls) {
    if (call.stream != chosen && std::ranges::find(others, call.stream) == others.end()) others.push_back(call.stream);
  }
  return others;
}

}  // namespace

void JoinedStreams::check(const Device& device, std::span<const Call> calls) {
  Stream first = calls.front().stream;
  for (Stream other : streamsBesides(first, calls)) {
    if (isCapturing(device.id, other) == isCapturing(device.id, first)) continue;
    refuse(Result::InvalidUsage, "only some of a communicator's streams in this group are being captured");
  }
}

JoinedStreams::JoinedStreams(const Device& device, std::span<Call> calls, bool anyThread)
    : device_(device.id), chosen_(calls.front().stream) {
  check(device, calls);
  if (anyThread && isPerThread(chosen_)) {
    own_ = openStream(device_);
    chosen_ = own_.get();
  }
  others_ = streamsBesides(chosen_, calls);
  for (Stream other : others_) orderStreams(device_, other, chosen_);
  for (Call& call : calls) call.stream = chosen_;
}

JoinedStreams::~JoinedStreams() {
  try {
    for (Stream other : others_) orderStreams(device_, chosen_, other);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU or the capture has failed, as CUDA says
  }
}

}  // namespace weft::nccl
