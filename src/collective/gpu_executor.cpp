#include "base/log.hpp"
#include "collective/executor.hpp"
#include "collective/loaded_kernels.hpp"
#include "collective/probe.hpp"
#include "collective/protocol/agreement.hpp"
#include "platform/graph_memory.hpp"

namespace weft::detail {

namespace {

class GpuExecutor final : public Executor {
 public:
  GpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain, bool hasRelay)
      : view_(view),
        domain_(domain),
        device_(census.device.id),
        sharesProcess_(census.sharesProcess),
        timeout_(census.timeout),
        kernels_(device_, view_.size, hasRelay),
        remains_(std::make_shared<Remains>(Remains{domain.faultedOn(census.device), {}})) {
    releaseGraphMemory();
  }
  ~GpuExecutor() override {
    releaseGraphMemory();
    // Not through the graphs themselves, which would slow down every replay.
    if (captures_) keepForReplays(remains_, std::chrono::minutes(1));
  }
  GpuExecutor(const GpuExecutor&) = delete;
  GpuExecutor& operator=(const GpuExecutor&) = delete;

  void checkBuffer(const void* pointer, uint64_t bytes, const char* role) const override {
    const PointerInfo info = gpu_.describe(pointer);
    if (info.kind == MemoryKind::Pageable || info.kind == MemoryKind::Pinned) {
      throwInvalid("{} is a host pointer, but this team is on GPU {}", role, device_);
    }
    if (info.kind == MemoryKind::Gpu && info.device != device_) {
      throwInvalid("{} is memory of GPU {}, but this team is on GPU {}", role, info.device, device_);
    }
    const uint64_t offset = static_cast<const char*>(pointer) - info.base;
    if (!fits(offset, bytes, info.bytes)) {
      throwInvalid("the range of {} bytes in {} goes outside its allocation, which ends after {}", bytes, role,
                   info.bytes - offset);
    }
  }

  void checkStream(Stream stream) const override { inspect(stream); }

  bool run(Request& request) override {
    Call& call = request.call;
    const Gpu::StreamInfo stream = inspect(request.stream);
    call.captured = stream.capturing;
    if (stream.capturing) {
      if (call.doomed) return true;
      if (!captures_) captures_ = gpu_.createChain(device_);
      captures_->follow(request.stream);
    } else if (latest_ != nullptr && stream.id != lastStream_) {
      // Calls share the scratch, so they must not overlap. An event would need the old stream, which may be gone.
      gpu_.waitInStream(request.stream, device_, &latest_->progress->launched, latest_->units());
    }

    const void* errand =
        request.briefTransfers != nullptr ? static_cast<const void*>(request.briefTransfers) : request.transfers;
    if (request.rows != nullptr) errand = request.rows;
    if (request.table != nullptr) errand = request.table;
    if (request.upload != nullptr) errand = request.upload;
    const void* work = errand != nullptr ? errand : request.exchange;
    std::array<void*, 4> arguments{&call, &view_, work != nullptr ? const_cast<void*>(work) : &request.placement,
                                   &request.placement};
    gpu_.launch(kernels_.find(request), device_, request.plan.blocks, request.plan.threads, request.stream,
                arguments.data());
    if (stream.capturing) {
      captures_->mark(request.stream);
    } else {
      latest_ = errand != nullptr ? &errands_ : &turns_;
      ++latest_->count;
      lastStream_ = stream.id;
    }
    return true;
  }

  void order(Stream earlier, Stream later) override { gpu_.orderStreams(earlier, later, device_); }

  void meet(Request& request) override {
    // A kernel would take a turn, and its place among replays that the host cannot see might differ between ranks.
    const uint64_t signature = request.call.signature;
    const Deadline deadline(timeout_);
    Probe ownProbe(device_);
    ownProbe.write(&view_.own->meeting.signature, signature);
    ownProbe.write(&view_.own->meeting.number, ++meetings_);
    for (int peer = 0; peer < view_.size; ++peer) {
      const Scratch::Meeting* theirs = &view_.scratch[peer]->meeting;
      const Stall stall{view_.watch(peer), Awaited::Call, signature, turns_.count + 1};
      const auto giveUp = [&](FaultCause cause) {
        domain_.fail(FaultRecord{0, stall.watch.peer, cause, stall.awaited, stall.expected, stall.seen});
      };
      std::optional<Deadline> parting;
      const bool came = deadline.poll([&] {
        domain_.check();
        const uint64_t news = loadRelaxed(&stall.watch.peer->news);
        if (questionIn(news) != 0) reportWait(stall, (timeout_ - deadline.left()).count(), questionIn(news));
        if ((news & PeerStatus::kLeft) != 0 && !parting) parting.emplace(Duration(kPartingNanoseconds));
        if (ownProbe.read(&theirs->number) >= meetings_) return true;
        refuseCallsAhead(ownProbe, signature);
        if (parting && parting->passed()) giveUp(FaultCause::PeerLeft);
        return false;
      });
      if (!came) giveUp(FaultCause::TimedOut);
      // The peer stays at this meeting, since the bootstrap comes next.
      if (const uint64_t call = ownProbe.read(&theirs->signature); call != signature) refuse(peer, signature, call);
    }
  }

  bool isIdle() override {
    const std::scoped_lock lock(probeMutex_);
    if (!probe().answersWithin(std::chrono::milliseconds(200), &view_.own->meeting.number)) return false;
    const Reading now = read();
    return now.hasFinishedLaunches && now.isBetweenKernels();
  }

  bool finishLaunches() noexcept override {
    return turns_.count + errands_.count == 0 ||
           watchProgress([](const Reading& now) { return now.hasFinishedLaunches; });
  }

  void keepPastEnd(const Buffer& memory) override { remains_->buffers.push_back(memory); }

  void stopReplays() override {
    const std::scoped_lock lock(probeMutex_);
    probe().write(view_.faulted, 1);
    isStopped_ = true;
  }

  bool finishReplays() noexcept override {
    if (!captures_) return true;
    // The host cannot see replays. One that is under way shows in the counters, which then do not stand still.
    constexpr std::chrono::milliseconds kStill{2};
    uint64_t replayed = 0;
    Deadline still(kStill);
    const bool paused = watchProgress([&](const Reading& now) {
      if (std::exchange(replayed, now.replayed) != now.replayed || !now.isBetweenKernels()) still = Deadline(kStill);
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

  /// All of the team's that a kernel touches once the team has stopped.
  struct Remains {
    std::shared_ptr<uint64_t> faulted;
    std::vector<Buffer> buffers;
  };

  /// The kernels of one kind that the host has started itself.
  struct Launches {
    const Progress* progress;
    std::atomic<uint64_t> count = 0;  ///< Another thread may read it, when it drops a `TeamBuffer`.

    uint64_t units() const { return count * Progress::kCallUnit; }
  };

  struct Reading {
    bool hasFinishedLaunches = true;
    uint64_t replayed = 0;
    uint64_t begun = 0;
    uint64_t ended = 0;

    bool isBetweenKernels() const { return begun == ended; }
  };

  /// These two need `probeMutex_`.
  Probe& probe() { return probe_ ? *probe_ : probe_.emplace(device_); }

  Reading read() {
    Reading reading;
    for (const Launches* launches : {&turns_, &errands_}) {
      const Progress now = probe().read(launches->progress);
      const uint64_t ended = (now.launched + now.replayed) / Progress::kCallUnit;
      reading.hasFinishedLaunches &= now.launched >= launches->units();
      reading.replayed += now.replayed;
      reading.begun += std::max(now.running, ended);
      reading.ended += ended;
    }
    return reading;
  }

  /// No peer can be past the meeting, so a call that this rank has not made was made instead of it.
  void refuseCallsAhead(Probe& through, uint64_t signature) {
    if (captures_) return;  // This rank's call may be a replay that is still queued.
    const Turn next{turns_.count + 1, true};
    for (int peer = 0; peer < view_.size; ++peer) {
      const LL16Packet note = through.read(&view_.own->notes[next.half()][peer].words[Note::kSignature]);
      uint2 call{};
      if (!note.readOnce(next.flag(), call)) refuse(peer, signature, joinHalves(call));
    }
  }

  [[noreturn]] void refuse(int peer, uint64_t ownCall, uint64_t theirCall) {
    domain_.fail(FaultRecord{0, view_.status[peer], FaultCause::DifferentCalls, Awaited::Call, ownCall, theirCall});
  }

  template <class Done>
  bool watchProgress(Done done) noexcept {
    try {
      return Deadline(timeout_ + std::chrono::seconds(5)).poll([&] {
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
  const Duration timeout_;
  const LoadedKernels kernels_;
  const std::shared_ptr<Remains> remains_;

  Launches turns_{&view_.own->progress};
  Launches errands_{&view_.own->errands};
  Launches* latest_ = nullptr;
  std::mutex probeMutex_;
  std::optional<Probe> probe_;  ///< Kept, since a copy of its may be under way until the kernels have finished.
  bool isStopped_ = false;
  uint64_t lastStream_ = 0;
  uint64_t meetings_ = 0;
  std::unique_ptr<CaptureChain> captures_;  ///< Null until a call is captured.
};

}  // namespace

std::unique_ptr<Executor> makeGpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain,
                                          bool hasRelay) {
  return std::make_unique<GpuExecutor>(view, census, domain, hasRelay);
}

}  // namespace weft::detail
