#include "platform/gpu_queue.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <weft/device/atomic.hpp>

#include "base/errors.hpp"
#include "base/extents.hpp"
#include "base/log.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "platform/cells.hpp"
#include "platform/gpu.hpp"
#include "platform/queue_kernels.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

/// A stall is remembered this long, since it ends with the kernel that timed out, before the host learns of that.
constexpr Duration kStallMemory = 1s;

struct GpuQueueList {
  std::mutex mutex;
  std::map<int, SharedWhileUsed<GpuQueue>> byDevice;
  std::list<const GpuQueue*> alive;  ///< Plain pointers, so that looking never leaves a thread to destroy one.
};

}  // namespace

std::shared_ptr<GpuQueue> GpuQueue::of(int device) {
  auto& queues = perProcess<GpuQueueList>();
  std::unique_lock lock(queues.mutex);
  SharedWhileUsed<GpuQueue>& shared = queues.byDevice[device];
  lock.unlock();
  return shared.get([device] { return std::make_shared<GpuQueue>(device); });
}

bool GpuQueue::mayUnmap() noexcept {
  bool isIdle = SideQueue::finishDropped();
  auto& queues = perProcess<GpuQueueList>();
  std::unique_lock lock(queues.mutex);
  for (auto& [device, shared] : queues.byDevice) {
    lock.unlock();  // The map only grows.
    if (const std::shared_ptr<GpuQueue> queue = shared.peek()) isIdle &= queue->finish();
    lock.lock();
  }
  if (!isIdle) log(LogLevel::Warning, "a GPU has not finished Weft's copies in time, so some memory is not freed");
  return isIdle;
}

std::string GpuQueue::describeStall(Duration duration) {
  auto& queues = perProcess<GpuQueueList>();
  const std::scoped_lock lock(queues.mutex);
  for (const GpuQueue* queue : queues.alive) {
    if (!queue->hasStalled(duration)) continue;
    return text(
        "The driver holds up Weft's copies on GPU {} until a waiting kernel ends. The usual causes are a cudaFree or "
        "another call that synchronises the device, the first launch of a kernel without CUDA_MODULE_LOADING=EAGER, "
        "too low a CUDA_DEVICE_MAX_CONNECTIONS, and a kernel that leaves no room for the block that carries out a "
        "peer's atomic",
        queue->device_);
  }
  return "";
}

GpuQueue::GpuQueue(int device)
    : device_(device),
      timeout_(settings::kTimeout.seconds()),
      stream_(requireGpu().createQueue(device)),
      done_(std::static_pointer_cast<uint64_t>(allocateHostCell(this->device()))) {
  stream_->loadKernels();
  // CUDA has started by now, so this runs before it shuts down.
  [[maybe_unused]] static const int kRegistered = std::atexit([] { mayUnmap(); });
  auto& queues = perProcess<GpuQueueList>();
  const std::scoped_lock lock(queues.mutex);
  queues.alive.push_back(this);
}

GpuQueue::~GpuQueue() {
  finish();
  auto& queues = perProcess<GpuQueueList>();
  const std::scoped_lock lock(queues.mutex);
  queues.alive.remove(this);
}

template <class Call>
void GpuQueue::callDriver(Call call) {
  struct Watch {
    GpuQueue& queue;
    ~Watch() {
      queue.noteStall(queue.inCallSince_);
      queue.inCallSince_ = Clock::time_point::max();  // Last, or a reader could find the stall in neither.
    }
  };
  const Watch watch{*this};
  inCallSince_ = Clock::now();
  call();
}

void GpuQueue::noteStall(Clock::time_point since) {
  const Clock::time_point now = Clock::now();
  if (now - since < stall_.load() && now - stallEnd_.load() < kStallMemory) return;
  stall_ = now - since;
  stallEnd_ = now;
}

template <class Call>
Ticket GpuQueue::issue(Call call) {
  const std::scoped_lock lock(mutex_);
  const Ticket ticket = ++issued_;  // Before the call, a part of which may be queued even if it throws.
  callDriver(call);
  return ticket;
}

Ticket GpuQueue::copy(std::span<const Copy> copies, Means means) {
  constexpr size_t kWorthBatching = 4;
  const auto target = [](const Copy& each) { return Extent{addressOf(each.to), each.bytes}; };
  if (means == Means::Plain || copies.size() < kWorthBatching || !areDisjoint(copies, target)) {
    return issue([&] { stream_->copy(copies); });
  }
  if (means == Means::Batch) return issue([&] { stream_->copyBatch(copies); });
  return issue([&] { stream_->gather(copies); });
}

Ticket GpuQueue::copyShort(const Copy& only) {
  return issue([&] { stream_->copyShort(only); });
}

Ticket GpuQueue::store(uint64_t* word, uint64_t value) {
  return issue([&] { stream_->store(word, value); });
}

Ticket GpuQueue::update(const WordUpdate& update, const std::shared_ptr<uint64_t>& result) {
  return issue([&] {
    while (!results_.empty() && results_.front().first <= loadAcquire(done_.get())) results_.pop_front();
    results_.emplace_back(issued_, result);
    stream_->update(update, result.get());
  });
}

bool GpuQueue::reached(Ticket ticket) {
  constexpr Duration kQueryPeriod = 10ms;
  if (loadAcquire(done_.get()) >= ticket) return true;  // Pairs with the fence before the GPU's store.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  const Clock::time_point now = Clock::now();
  const Ticket done = loadRelaxed(done_.get());
  if (std::exchange(lastDone_, done) != done || done >= marked_) lastProgress_ = now;
  noteStall(lastProgress_);
  if (marked_ < ticket) {
    callDriver([&] { stream_->store(done_.get(), issued_); });
    marked_ = issued_.load();
    lastQuery_ = now;
  } else if (now - lastQuery_ > kQueryPeriod) {
    lastQuery_ = now;
    callDriver([&] { stream_->idle(); });  // A GPU that has failed stores nothing, and makes this throw.
  }
  return false;
}

void GpuQueue::await(Ticket ticket) {
  if (Deadline(timeout_).poll([&] { return reached(ticket); })) return;
  throwError(ErrorCode::Timeout, "a GPU did not finish a small copy within {} s. {}", toSeconds(timeout_),
             describeStall(timeout_ / 2));
}

bool GpuQueue::finish(Duration limit) noexcept {
  try {
    return Deadline(limit).poll([this, ticket = issued_.load()] { return reached(ticket); });
  } catch (const std::exception& error) {
    log(LogLevel::Debug, error.what());  // A GPU that has failed runs nothing any more.
    return true;
  }
}

bool GpuQueue::hasStalled(Duration duration) const {
  const Clock::time_point now = Clock::now();
  return inCallSince_.load() < now - duration || (stall_.load() >= duration && now - stallEnd_.load() < kStallMemory);
}

struct SideQueue::Dropped {
  std::mutex mutex;
  std::vector<std::shared_ptr<Work>> works;
};

bool SideQueue::Work::isOver() const noexcept {
  try {
    return queue->idle();
  } catch (const std::exception&) {
    return true;  // A GPU that has failed runs nothing any more.
  }
}

SideQueue::SideQueue(std::unique_ptr<CopyQueue> queue, std::shared_ptr<void> kept)
    : work_(std::make_shared<Work>(Work{std::move(kept), std::move(queue), settings::kTimeout.seconds(), {}})) {}

SideQueue::~SideQueue() {
  if (work_->isOver()) return;
  if (!work_->deadline) work_->deadline.emplace(work_->limit);
  auto& dropped = perProcess<Dropped>();
  const std::scoped_lock lock(dropped.mutex);
  dropped.works.push_back(work_);
}

bool SideQueue::finishDropped() noexcept {
  auto& dropped = perProcess<Dropped>();
  std::unique_lock lock(dropped.mutex);
  const std::vector<std::shared_ptr<Work>> works = dropped.works;
  lock.unlock();
  for (const std::shared_ptr<Work>& work : works) {
    if (!work->deadline->poll([&] { return work->isOver(); })) return false;
    const std::scoped_lock erasing(dropped.mutex);
    std::erase(dropped.works, work);
  }
  return true;
}

void SideQueue::drain() {
  if (!work_->deadline.emplace(work_->limit).poll([this] { return work_->queue->idle(); })) {
    throwError(ErrorCode::Timeout, "a GPU did not finish a small copy within {} s (WEFT_TIMEOUT)",
               toSeconds(work_->limit));
  }
  work_->deadline.reset();
}

void launchGather(Gpu& gpu, Gpu::Kernel kernel, int device, StreamObject* stream, std::span<const Copy> copies) {
  constexpr uint32_t kThreads = 256;
  constexpr uint64_t kBytesPerBlock = 32 << 10;
  constexpr uint64_t kMaxBlocksPerCopy = 32;
  while (!copies.empty()) {
    const auto part = copies.first(std::min<size_t>(copies.size(), CopyTable::kCapacity));
    copies = copies.subspan(part.size());
    CopyTable table{};
    std::ranges::copy(part, table.copies);
    const uint64_t longest = std::ranges::max(part, {}, &Copy::bytes).bytes;
    table.blocksPerCopy = std::min(divideUp(longest, kBytesPerBlock), kMaxBlocksPerCopy);
    std::array<void*, 1> arguments{&table};
    gpu.launch(kernel, device, part.size() * table.blocksPerCopy, kThreads, stream, arguments.data());
  }
}

}  // namespace weft::detail
