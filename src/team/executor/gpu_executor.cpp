#include <sys/uio.h>
#include <unistd.h>

#include <weft/device/team/call_check.hpp>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "platform/gpu_queue.hpp"
#include "platform/work_lifetime.hpp"
#include "team/executor/executor.hpp"
#include "team/executor/graph_replay_order.hpp"
#include "team/executor/stream_hold.hpp"
#include "team/executor/team_kernels.hpp"

namespace weft::detail {

namespace {

bool hostCanRead(const void* pointer) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{const_cast<void*>(pointer), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1;
}

class GpuExecutor final : public Executor {
 public:
  GpuExecutor(const TeamView& view, const TeamInfo& teamInfo, FaultDomain& domain)
      : view_(view),
        domain_(domain),
        device_(teamInfo.device.id),
        sharesProcess_(teamInfo.sharesProcess),
        remains_(std::make_shared<Remains>(domain.faultedOn(teamInfo.device))) {
    teamQueue_.local.progress = &view_.local->localKernels;
    load(findGateKernel());
    load(findPoisonKernel());
    if (teamInfo.holdsStreamOnFault) remains_->hold = hold_.emplace(teamInfo.device, domain.shared_from_this()).flags();
    view_.hold = remains_->hold.get();
    releaseGraphMemory();
  }
  ~GpuExecutor() override {
    releaseGraphMemory();
    // Not through the graphs themselves, which would slow down every replay.
    if (isCaptured_) keepForReplays(remains_, std::chrono::minutes(1));
  }
  GpuExecutor(const GpuExecutor&) = delete;
  GpuExecutor& operator=(const GpuExecutor&) = delete;

  void checkBuffer(const void* pointer, uint64_t bytes, const char* role, Stream stream) const override {
    const PointerInfo info = gpu_.describe(pointer);
    if (info.kind == MemoryKind::Pageable) {
      // What a graph allocates is only an address until the replay, and the driver does not know it yet.
      if (!hostCanRead(pointer) && gpu_.inspect(stream, device_).capturing) return;
      throwInvalid("{} is a host pointer that is not pinned, but this team is on GPU {}", role, device_);
    }
    if (info.kind == MemoryKind::Gpu && info.device != device_) {
      throwInvalid("{} is memory of GPU {}, but this team is on GPU {}", role, info.device, device_);
    }
    const uint64_t offset = static_cast<const char*>(pointer) - info.base;
    // Host memory may have been pinned piece by piece.
    const auto endsPinned = [&] {
      return gpu_.describe(static_cast<const char*>(pointer) + bytes - 1).kind == MemoryKind::Pinned;
    };
    if (!fits(offset, bytes, info.bytes) && !(info.kind == MemoryKind::Pinned && endsPinned())) {
      throwInvalid("the range of {} bytes in {} goes outside its allocation, which ends after {}", bytes, role,
                   info.bytes - offset);
    }
  }

  void checkStream(Stream stream) const override { inspect(stream); }

  uint64_t captureOf(Stream stream) const override {
    const Gpu::StreamInfo info = inspect(stream);
    return info.capturing ? info.id + 1 : 0;
  }

  void load(GpuKernel kernel) override { loaded(kernel); }

  void launch(GpuKernel kernel, Grid grid, Stream stream, QueueList queues, KernelCall& call,
              const void* body) override {
    const Gpu::StreamInfo info = inspect(stream);
    const Gpu::Kernel function = loaded(kernel);
    if (info.capturing && call.hasFailed) return;
    const bool startsEarly = call.overlap.startsEarly;
    Launches& launches = grid.beginsEpoch ? epochs_ : queueAt(startsEarly ? kOverlapQueue : queues.front()).local;
    call.captured = info.capturing;
    call.localProgress = launches.progress;
    // Kernels that overlap are ordered as one.
    if (!startsEarly) {
      for (const int index : queues) orderBefore(queueAt(index), stream, info);
    }

    std::array<void*, 3> arguments{&call, &view_, const_cast<void*>(body)};
    if (grid.isGated) {
      gpu_.launch(loaded(findGateKernel()), device_, 1, GateKernel::kThreads, stream, arguments.data());
    }
    gpu_.launch(function, device_, grid.blocks, grid.threads, stream, arguments.data());

    if (!info.capturing) {
      ++launches.count;
      hasLaunched_ = true;
    }
    for (const int index : queues) {
      Queue& queue = queueAt(index);
      if (!info.capturing) queue.latest = {&launches.progress->launched, launches.units(), info.id};
      if (queue.isCaptured && !call.overlap.letsNextStart) queue.order.after(stream, info);
    }
  }

  void order(Stream earlier, Stream later) override {
    const std::unique_ptr<GpuEvent> event = gpu_.createEvent(device_);
    event->record(earlier);
    event->holdBack(later);
  }

  void hostBarrier(uint64_t signature) override {
    // A kernel would begin an epoch, and its place among replays that the host cannot see might differ between ranks.
    const Deadline deadline(domain_.timeoutForRanks());
    Probe ownProbe(device_);
    writeScratch(ownProbe, &view_.own->hostBarrier.signature, signature);
    writeScratch(ownProbe, &view_.own->hostBarrier.number, ++hostBarriers_);
    for (int peer = 0; peer < view_.size; ++peer) {
      const Scratch::HostBarrier* theirs = &view_.scratch[peer]->hostBarrier;
      const Stall stall{view_.watch(peer), Awaited::Call, signature, epochs_.count + 1};
      const auto giveUp = [&](FaultCause cause) {
        domain_.fail(FaultRecord{0, stall.watch.peer, cause, stall.awaited, stall.expected, stall.seen});
      };
      std::optional<Deadline> parting;
      const bool came = deadline.poll([&] {
        domain_.check();
        const uint64_t hostFlags = loadRelaxed(&stall.watch.peer->hostFlags);
        if ((hostFlags & PeerStatus::kLeft) != 0 && !parting) parting.emplace(Duration(kPartingNanoseconds));
        if (readScratch(ownProbe, &theirs->number) >= hostBarriers_) return true;
        if (queryIn(hostFlags) != 0)
          reportWait(stall, (deadline.limit() - deadline.left()).count(), queryIn(hostFlags));
        refuseCallsAhead(ownProbe, signature);
        if (parting && parting->passed()) giveUp(FaultCause::PeerLeft);
        return false;
      });
      if (!came) giveUp(FaultCause::TimedOut);
      // The peer stays at this barrier, since the bootstrap comes next.
      if (const uint64_t call = readScratch(ownProbe, &theirs->signature); call != signature)
        refuse(peer, signature, call);
    }
  }

  bool isIdle() override {
    const std::scoped_lock lock(probeMutex_);
    if (isSuspended_) return true;
    if (!areReplaysOver()) return false;
    if (!probe().answersWithin(std::chrono::milliseconds(200), &view_.local->progress.launched)) return false;
    const Reading now = read();
    return now.hasFinishedLaunches && now.isBetweenKernels();
  }

  bool finishLaunches() noexcept override {
    return !hasLaunched_ || watchProgress([](const Reading& now) { return now.hasFinishedLaunches; });
  }

  bool dropAfterLaunches(const std::shared_ptr<const void>& memory) noexcept override {
    return !hasLaunched_ || watchProgress([&](const Reading& now) {
      if (now.hasFinishedLaunches) return true;
      if (!isHolding()) return false;
      keptWhileHeld_.push_back(memory);
      return true;
    });
  }

  void releaseStreams() override {
    if (hold_) hold_->release();
  }

  void setSuspended(bool isSuspended) override {
    const std::scoped_lock lock(probeMutex_);
    isSuspended_ = isSuspended;
  }

  void keepPastEnd(const Buffer& memory) override { remains_->buffers.push_back(memory); }
  void keepPinnedPastEnd(const std::shared_ptr<const void>& memory) override { remains_->pinned.push_back(memory); }

  std::shared_ptr<const void> keptMemory() const override { return remains_; }
  std::vector<Buffer> suspendable() const override {
    return gpu_.canRemap() ? remains_->buffers : std::vector<Buffer>();
  }

  void stopReplays() override {
    const std::scoped_lock lock(probeMutex_);
    probe().write(view_.faulted, 1);
    isStopped_ = true;
  }

  bool finishReplays() noexcept override {
    if (!isCaptured_) return true;
    // A replay that is not ordered shows only in the counters, which then do not stand still.
    constexpr std::chrono::milliseconds kStill{2};
    uint64_t replayed = 0;
    Deadline still(kStill);
    const bool paused = watchProgress([&](const Reading& now) {
      const bool moves = std::exchange(replayed, now.replayed) != now.replayed || !now.isBetweenKernels();
      if (moves || !areReplaysOver()) still = Deadline(kStill);
      if (!still.passed() && !isStopped_ && !domain_.hasFault()) return false;
      probe().write(view_.faulted, 1);
      return true;
    });
    // A kernel that has read the word too early needs a moment to show that it has begun.
    std::optional<Deadline> shown;
    std::optional<uint64_t> begun;
    return paused && watchProgress([&](const Reading& now) {
             if (!shown) shown.emplace(kStill);
             if (!begun && shown->passed()) begun = read().begun;
             return begun && now.ended >= *begun;
           });
  }

  bool isHolding() const override { return hold_ && hold_->isHolding(); }

 private:
  Gpu::StreamInfo inspect(Stream stream) const {
    const Gpu::StreamInfo info = gpu_.inspect(stream, device_);
    if (info.sharedByThreads && sharesProcess_) {
      throwInvalid(
          "ranks that share a process and a GPU would wait for each other in its default stream; give each "
          "a stream of its own");
    }
    return info;
  }

  using Progress = Scratch::Progress;

  /// Has the counters of local kernels that run beside one of the team's queue.
  static constexpr int kOverlapQueue = -1;

  /// The kernels of one kind that the host has started itself.
  struct Launches {
    Progress* progress;
    std::atomic<uint64_t> count = 0;  ///< Another thread may read it, when it drops a `TeamBuffer`.

    uint64_t units() const { return count * Progress::kCallUnit; }
  };

  /// Kernels that run one after the other, whatever their streams.
  struct Queue {
    /// A direct launch, which is over when the counter has reached `units`.
    struct Launch {
      const uint64_t* counter;
      uint64_t units;
      uint64_t stream;
    };

    Queue(int device, bool ordersReplays) : order(device, ordersReplays) {}

    ReplayOrder order;
    Launches local{};
    std::shared_ptr<void> counters;  ///< Those of `local`, unless they are in the scratch.
    Launch latest{};
    bool isCaptured = false;
  };

  /// All of the team's that a replay touches once the team has stopped.
  struct Remains {
    explicit Remains(std::shared_ptr<uint64_t> word) : faulted(std::move(word)) {}

    std::shared_ptr<uint64_t> faulted;
    std::map<int, Queue> queues;  ///< The caller's thread adds one under `probeMutex_`.
    std::shared_ptr<HoldFlags> hold;
    std::vector<Buffer> buffers;
    std::vector<std::shared_ptr<const void>> pinned;
  };

  struct Reading {
    bool hasFinishedLaunches = true;
    uint64_t replayed = 0;
    uint64_t begun = 0;
    uint64_t ended = 0;

    bool isBetweenKernels() const { return begun == ended; }
  };

  Gpu::Kernel loaded(GpuKernel kernel) {
    if (const auto found = kernels_.find(kernel.symbol); found != kernels_.end()) return found->second;
    if (kernel.symbol == nullptr)
      throwInvalid("the team is on a GPU, but no GPU's compiler has read this kernel's file");
    return kernels_[kernel.symbol] = gpu_.loadKernel(kernel, device_);
  }

  Queue& queueAt(int index) {
    if (index == kTeamQueue) return teamQueue_;
    if (const auto found = remains_->queues.find(index); found != remains_->queues.end()) return found->second;
    std::shared_ptr<void> counters = allocatePrivateCell({DeviceType::GPU, device_});
    const std::scoped_lock lock(probeMutex_);
    Queue& queue = remains_->queues.try_emplace(index, device_, ordersReplays_).first->second;
    queue.local.progress = static_cast<Progress*>(counters.get());
    queue.counters = std::move(counters);
    return queue;
  }

  void orderBefore(Queue& queue, Stream stream, const Gpu::StreamInfo& info) {
    const Queue::Launch& latest = queue.latest;
    if (info.capturing && !queue.isCaptured) {
      if (latest.counter != nullptr) queue.order.startAfter(latest.counter, latest.units);
      isCaptured_ = queue.isCaptured = true;
    }
    if (queue.isCaptured) queue.order.before(stream, info);
    if (info.capturing || (queue.isCaptured && ordersReplays_) || latest.counter == nullptr) return;
    // An event would need the old stream, which may be gone.
    if (info.id != latest.stream) gpu_.waitInStream(stream, device_, latest.counter, latest.units);
  }

  // These three need `probeMutex_`.
  bool areReplaysOver() const {
    return std::ranges::all_of(remains_->queues, [](const auto& each) { return each.second.order.isIdle(); });
  }
  Probe& probe() { return probe_ ? *probe_ : probe_.emplace(device_); }

  Reading read() {
    Reading reading;
    if (isSuspended_) return reading;  // All had finished, and the counters are not mapped.
    std::vector<const Launches*> all{&epochs_};
    for (const auto& [index, queue] : remains_->queues) all.push_back(&queue.local);
    for (const Launches* launches : all) {
      const Progress now = probe().read(launches->progress);
      const uint64_t ended = (now.launched + now.replayed) / Progress::kCallUnit;
      reading.hasFinishedLaunches &= now.launched >= launches->units();
      reading.replayed += now.replayed;
      reading.begun += std::max({now.running, now.gated, ended});
      reading.ended += ended;
    }
    return reading;
  }

  uint64_t readScratch(Probe& through, const uint64_t* word) const {
    return view_.isInHostMemory ? loadAcquire(word) : through.read(word);
  }
  void writeScratch(Probe& through, uint64_t* word, uint64_t value) const {
    if (view_.isInHostMemory) return storeRelease(word, value);
    through.write(word, value);
  }

  /// No peer can be past the barrier, so a call that this rank has not made was made instead of it.
  void refuseCallsAhead(Probe& through, uint64_t signature) {
    if (isCaptured_) return;  // This rank's call may be a replay that is still queued.
    const Epoch next{epochs_.count + 1, true};
    for (int peer = 0; peer < view_.size; ++peer) {
      const LL16Packet& header = view_.own->headers[next.half()][peer].words[CallHeader::kSignature];
      uint2 call{};
      const bool isMissing =
          view_.isInHostMemory ? header.readOnce(next.flag(), call) : through.read(&header).readOnce(next.flag(), call);
      if (!isMissing) refuse(peer, signature, joinHalves(call));
    }
  }

  [[noreturn]] void refuse(int peer, uint64_t ownCall, uint64_t theirCall) {
    domain_.fail(FaultRecord{0, view_.status[peer], FaultCause::DifferentCalls, Awaited::Call, ownCall, theirCall});
  }

  template <class Done>
  bool watchProgress(Done done) noexcept {
    try {
      return Deadline(domain_.timeoutForRanks() + std::chrono::seconds(5)).poll([&] {
        const std::scoped_lock lock(probeMutex_);
        return done(read());
      });
    } catch (const Error& error) {
      return error.getErrorCode() != ErrorCode::Timeout;  // A probe can be held up behind the very kernel.
    } catch (const std::exception& error) {
      log(LogLevel::Debug, error.what());  // The GPU is lost or shutting down, and runs no kernel any more.
      return true;
    }
  }

  Gpu& gpu_ = requireGpu();
  TeamView view_;
  FaultDomain& domain_;
  const int device_;
  const bool sharesProcess_;
  const bool ordersReplays_ = settings::kOrderReplays.flag();
  std::unordered_map<const void*, Gpu::Kernel> kernels_;
  const std::shared_ptr<Remains> remains_;
  std::optional<StreamHold> hold_;

  Launches epochs_{&view_.local->progress};
  Queue& teamQueue_ = remains_->queues.try_emplace(kTeamQueue, device_, ordersReplays_).first->second;
  std::atomic<bool> hasLaunched_ = false;
  std::mutex probeMutex_;
  std::optional<Probe> probe_;  ///< Kept, since a copy of its may be under way until the kernels have finished.
  // These three are under `probeMutex_` too.
  bool isStopped_ = false;
  bool isSuspended_ = false;
  std::vector<std::shared_ptr<const void>> keptWhileHeld_;
  uint64_t hostBarriers_ = 0;
  bool isCaptured_ = false;
};

}  // namespace

std::unique_ptr<Executor> makeGpuExecutor(const TeamView& view, const TeamInfo& teamInfo, FaultDomain& domain) {
  return std::make_unique<GpuExecutor>(view, teamInfo, domain);
}

}  // namespace weft::detail
