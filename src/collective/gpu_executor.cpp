#include "base/log.hpp"
#include "collective/executor.hpp"
#include "collective/loaded_kernels.hpp"
#include "collective/probe.hpp"
#include "collective/protocol/agreement.hpp"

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
        kernels_(device_, view.size, hasRelay) {}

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

  bool run(Request& request) override {
    Call& call = request.call;
    const Gpu::StreamInfo stream = gpu_.inspect(request.stream, device_);
    if (stream.sharedByThreads && sharesProcess_) {
      throwInvalid(
          "ranks that share a process and a GPU would wait for each other in its default stream; give each "
          "a stream of its own");
    }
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
    Probe probe(device_);
    probe.write(&view_.own->meetings, ++meetings_);
    for (int peer = 0; peer < view_.size; ++peer) {
      const bool came = deadline.poll([&] {
        domain_.check();
        if (probe.read(&view_.scratch[peer]->meetings) >= meetings_) return true;
        refuseCallsAhead(probe, signature);
        return false;
      });
      if (!came)
        domain_.fail(
            domain_.explain({0, view_.status[peer], FaultCause::TimedOut, Awaited::Call, signature, turns_.count + 1}));
    }
  }

  bool isIdle() override {
    const std::scoped_lock lock(probeMutex_);
    if (!probe_) probe_.emplace(device_);
    if (!probe_->answersWithin(std::chrono::milliseconds(200), &view_.own->meetings)) return false;
    const Reading now = read(*probe_);
    return now.hasFinishedLaunches && now.isBetweenKernels;
  }

  bool finishLaunches() noexcept override {
    return turns_.count + errands_.count == 0 ||
           watchProgress([](const Reading& now) { return now.hasFinishedLaunches; });
  }

  bool finishReplays() noexcept override {
    // The host cannot see replays. One that is under way shows in the counters, which then do not stand still.
    constexpr std::chrono::milliseconds kStill{2};
    uint64_t replayed = 0;
    Deadline still(kStill);
    return !captures_ || watchProgress([&](const Reading& now) {
      if (std::exchange(replayed, now.replayed) != now.replayed || !now.isBetweenKernels) still = Deadline(kStill);
      return still.passed();
    });
  }

 private:
  using Progress = Scratch::Progress;

  /// The kernels of one kind that the host has started itself.
  struct Launches {
    const Progress* progress;
    std::atomic<uint64_t> count = 0;  ///< Another thread may read it, when it drops a `TeamBuffer`.

    uint64_t units() const { return count * Progress::kCallUnit; }
  };

  struct Reading {
    bool hasFinishedLaunches = true;
    bool isBetweenKernels = true;
    uint64_t replayed = 0;
  };

  Reading read(Probe& probe) const {
    Reading reading;
    for (const Launches* launches : {&turns_, &errands_}) {
      const Progress now = probe.read(launches->progress);
      reading.hasFinishedLaunches &= now.launched >= launches->units();
      reading.isBetweenKernels &= now.running <= (now.launched + now.replayed) / Progress::kCallUnit;
      reading.replayed += now.replayed;
    }
    return reading;
  }

  /// No peer can be past the meeting, so a call that this rank has not made was made instead of it.
  void refuseCallsAhead(Probe& probe, uint64_t signature) {
    if (captures_) return;  // This rank's call may be a replay that is still queued.
    const Turn next{turns_.count + 1, true};
    for (int peer = 0; peer < view_.size; ++peer) {
      const LL16Packet note = probe.read(&view_.own->notes[next.half()][peer].words[Note::kSignature]);
      uint2 call{};
      if (note.readOnce(next.flag(), call)) continue;
      domain_.fail(domain_.explain(
          {0, view_.status[peer], FaultCause::DifferentCalls, Awaited::Call, signature, joinHalves(call)}));
    }
  }

  template <class Done>
  bool watchProgress(Done done) noexcept {
    try {
      return Deadline(timeout_ + std::chrono::seconds(5)).poll([&] {
        const std::scoped_lock lock(probeMutex_);
        if (!probe_) probe_.emplace(device_);
        return done(read(*probe_));
      });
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

  Launches turns_{&view_.own->progress};
  Launches errands_{&view_.own->errands};
  Launches* latest_ = nullptr;
  std::mutex probeMutex_;
  std::optional<Probe> probe_;  ///< Kept, since a copy of its may be under way until the kernels have finished.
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
