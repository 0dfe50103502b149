#include "base/log.hpp"
#include "collective/executor.hpp"
#include "collective/kernels.hpp"
#include "collective/protocol/agreement.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"

namespace weft::detail {

namespace {

/// The host's way to small things in a GPU's memory, while kernels run.
class Probe {
 public:
  explicit Probe(int device)
      : cell_(allocateHostCell({DeviceType::GPU, device})), queue_(requireGpu().createQueue(device)) {}

  template <class T>
  T read(const T* from) {
    static_assert(sizeof(T) <= kCellBytes);
    queue_->copy(std::array{Copy{static_cast<char*>(cell_.get()), reinterpret_cast<const char*>(from), sizeof(T)}});
    drain(*queue_);
    return *static_cast<const T*>(cell_.get());
  }
  void write(uint64_t* word, uint64_t value) { queue_->store(word, value); }

 private:
  std::shared_ptr<void> cell_;
  std::unique_ptr<CopyQueue> queue_;
};

class GpuExecutor final : public Executor {
 public:
  GpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain)
      : view_(view),
        domain_(domain),
        device_(census.device.id),
        sharesProcess_(census.sharesProcess),
        timeout_(census.timeout) {
    // Loading a kernel waits for those that are running, and they may be waiting for it. So all are loaded now.
    for (const Algorithm algorithm : {Algorithm::OneShot, Algorithm::TwoShot, Algorithm::Bulk}) {
      for (int index = 0; index < kDataTypeCount; ++index) {
        const auto type = static_cast<DataType>(index);
        for (const bool usual : {false, true}) {
          kernel(algorithm, type, usual) =
              gpu_.loadKernel(findAllReduceKernel(algorithm, type, usual, view.size), device_);
        }
      }
    }
  }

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

  void run(Request& request) override {
    Call& call = request.call;
    const Gpu::StreamInfo stream = gpu_.inspect(request.stream, device_);
    if (stream.sharedByThreads && sharesProcess_) {
      throwInvalid(
          "ranks that share a process and a GPU would wait for each other in its default stream; give each "
          "a stream of its own");
    }
    call.captured = stream.capturing;
    if (stream.capturing) {
      if (call.doomed) return;
      if (!captures_) captures_ = gpu_.createChain(device_);
      captures_->follow(request.stream);
    } else if (launches_ > 0 && stream.id != lastStream_) {
      // Calls share the scratch, so they must not overlap. An event would need the old stream, which may be gone.
      gpu_.waitInStream(request.stream, device_, &view_.own->progress.launched, launchedUnits());
    }

    const bool usual = isUsualCall(call, request.plan.algorithm);
    std::array<void*, 3> arguments{&call, &view_, &request.placement};
    gpu_.launch(kernel(request.plan.algorithm, request.type, usual), device_, request.plan.blocks, request.plan.threads,
                request.stream, arguments.data());
    if (stream.capturing) {
      captures_->mark(request.stream);
    } else {
      ++launches_;
      lastStream_ = stream.id;
    }
  }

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
            domain_.explain({0, view_.status[peer], FaultCause::TimedOut, Awaited::Call, signature, launches_ + 1}));
    }
  }

  bool finishLaunches() noexcept override {
    return launches_ == 0 || watchProgress([this](const Progress& now) { return now.launched >= launchedUnits(); });
  }

  bool finishReplays() noexcept override {
    // The host cannot see replays. One that is under way shows in the counters, which then do not stand still.
    constexpr std::chrono::milliseconds kStill{2};
    uint64_t replayed = 0;
    Deadline still(kStill);
    return !captures_ || watchProgress([&](const Progress& now) {
      const bool between = now.running <= (now.launched + now.replayed) / Progress::kCallUnit;
      if (std::exchange(replayed, now.replayed) != now.replayed || !between) still = Deadline(kStill);
      return still.passed();
    });
  }

 private:
  using Progress = Scratch::Progress;

  /// No peer can be past the meeting, so a call that this rank has not made was made instead of it.
  void refuseCallsAhead(Probe& probe, uint64_t signature) {
    if (captures_) return;  // This rank's call may be a replay that is still queued.
    const Turn next{launches_ + 1, true};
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
      Probe probe(device_);
      return Deadline(timeout_ + std::chrono::seconds(5)).poll([&] { return done(probe.read(&view_.own->progress)); });
    } catch (const std::exception& error) {
      log(LogLevel::Debug, error.what());  // The GPU is lost or shutting down, and runs no kernel any more.
      return true;
    }
  }

  Gpu::Kernel& kernel(Algorithm algorithm, DataType type, bool usual) {
    return kernels_[static_cast<size_t>(algorithm)][static_cast<size_t>(type)][usual ? 1 : 0];
  }
  uint64_t launchedUnits() const { return launches_ * Progress::kCallUnit; }

  Gpu& gpu_ = requireGpu();
  TeamView view_;
  FaultDomain& domain_;
  const int device_;
  const bool sharesProcess_;
  const Duration timeout_;
  std::array<std::array<std::array<Gpu::Kernel, 2>, kDataTypeCount>, static_cast<size_t>(Algorithm::Bulk) + 1>
      kernels_{};

  std::atomic<uint64_t> launches_ = 0;  ///< Another thread may read it, when it drops a `TeamBuffer`.
  uint64_t lastStream_ = 0;
  uint64_t meetings_ = 0;
  std::unique_ptr<CaptureChain> captures_;  ///< Null until a call is captured.
};

}  // namespace

std::unique_ptr<Executor> makeGpuExecutor(const TeamView& view, const Census& census, FaultDomain& domain) {
  return std::make_unique<GpuExecutor>(view, census, domain);
}

}  // namespace weft::detail
