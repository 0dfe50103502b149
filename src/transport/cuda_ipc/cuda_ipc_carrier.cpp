#include "transport/cuda_ipc/cuda_ipc_carrier.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace weft::detail {

CudaIpcCarrier::CudaIpcCarrier(Peer& peer, int gpu, int maxWritesInFlight)
    : peer_(peer), device_(DeviceType::GPU, gpu), maxWritesInFlight_(maxWritesInFlight), host_(peer) {}

CudaIpcCarrier::~CudaIpcCarrier() {
  try {
    if (!held_.empty()) Deadline(peer_.domain().options().timeout).poll([this] { return queue_->idle(); });
  } catch (const std::exception& error) {
    log(LogLevel::Debug, error.what());
  }
}

CopyQueue& CudaIpcCarrier::queue() {
  if (!queue_) queue_ = requireGpu().createQueue(device_.id);
  return *queue_;
}

void CudaIpcCarrier::hold(std::initializer_list<const Memory*> memories) {
  const auto held = [this](const Memory* memory) {
    return !memory->mapping() || std::ranges::find(held_, memory->mapping()) != held_.end();
  };
  if (std::ranges::all_of(memories, held)) return;
  if (queue().idle()) held_.clear();
  for (const Memory* memory : memories) {
    if (!held(memory)) held_.push_back(memory->mapping());
  }
}

void CudaIpcCarrier::write(const Memory& dst, uint64_t dstOffset, const Memory& src, uint64_t srcOffset,
                           uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (!dst.onGpu() && !dst.isWritableHere()) return writeStaged(dst, dstOffset, src.data() + srcOffset, bytes);
  char* target = dst.onGpu() ? dst.addressFor(device_, "the destination") : dst.data();
  if (maxWritesInFlight_ > 0 && writesInFlight_ >= maxWritesInFlight_) drain();
  hold({&dst, &src});
  queue().copy(target + dstOffset, src.data() + srcOffset, bytes);
  writesInFlight_ = std::min(writesInFlight_, maxWritesInFlight_) + 1;
}

void CudaIpcCarrier::writeStaged(const Memory& dst, uint64_t dstOffset, const char* src, uint64_t bytes) {
  constexpr uint64_t kStageBytes = 1 << 20;
  Bytes stage(std::min(bytes, kStageBytes));
  for (uint64_t at = 0; at < bytes; at += kStageBytes) {
    const size_t size = std::min(kStageBytes, bytes - at);
    queue().copy(stage.data(), src + at, size);
    drain();
    host_.writeBytes(dst, dstOffset + at, {stage.data(), size});
  }
}

void CudaIpcCarrier::store(const Memory& dst, uint64_t offset, uint64_t value) {
  const std::scoped_lock lock(mutex_);
  if (!dst.onGpu()) {
    drain();
    return host_.store(dst, offset, value);
  }
  char* target = dst.addressFor(device_, "the destination");
  hold({&dst});
  queue().store(reinterpret_cast<uint64_t*>(target + offset), value);
}

void CudaIpcCarrier::flush(const Deadline& deadline) {
  const std::scoped_lock lock(mutex_);
  drain(deadline);
}

void CudaIpcCarrier::drain(const Deadline& deadline) {
  FaultDomain& domain = peer_.domain();
  const auto done = [&] {
    domain.check();
    return !queue_ || queue_->idle();
  };
  if (!deadline.poll(done)) {
    domain.fail({ErrorCode::Timeout, text("{}'s writes to {} did not finish within {} s", domain.options().ownName,
                                          peer_.name(), toSeconds(deadline.limit()))});
  }
  writesInFlight_ = 0;
  held_.clear();
}

}  // namespace weft::detail
