#include "platform/hip/hip_gpu.hpp"

namespace weft::detail::hip {

namespace {

class HipEvent final : public GpuEvent {
 public:
  HipEvent(Gpu& gpu, int device) : gpu_(gpu), device_(device) {
    const SideScope scope(device_);
    check(hipEventCreateWithFlags(&event_, hipEventDisableTiming), "create an event");
  }
  ~HipEvent() override {
    releaseOn(device_, [this] { return hipEventDestroy(event_); });
  }
  HipEvent(const HipEvent&) = delete;
  HipEvent& operator=(const HipEvent&) = delete;

  void record(hipStream_t stream) override {
    const DeviceScope scope(device_);
    check(hipEventRecord(event_, stream), "record an event");
  }

  void holdBack(hipStream_t stream) override {
    const DeviceScope scope(device_);
    check(hipStreamWaitEvent(stream, event_, 0), "order a stream after another");
  }

  void recordAt(const uint64_t* word, uint64_t value) override {
    const SideScope scope(device_);
    hipStream_t made = nullptr;
    check(hipStreamCreateWithFlags(&made, hipStreamNonBlocking), "create a stream");
    const std::unique_ptr<ihipStream_t, decltype(&hipStreamDestroy)> stream(made, hipStreamDestroy);
    gpu_.waitInStream(stream.get(), device_, word, value);
    record(stream.get());
  }

  bool isDone() override {
    const SideScope scope(device_);
    const hipError_t result = hipEventQuery(event_);
    if (!succeeded(result) && result != hipErrorNotReady) check(result, "ask for an event");
    return result == hipSuccess;
  }

  void addWaitNode(hipStream_t stream) override {
    const SideScope scope(device_);
    const auto [graph, latest] = captureOf(stream);
    hipGraphNode_t node = nullptr;
    check(hipGraphAddEventWaitNode(&node, graph, latest.data(), latest.size(), event_), kAction);
    check(hipStreamUpdateCaptureDependencies(stream, &node, 1, hipStreamSetCaptureDependencies), kAction);
  }

  void placeRecordNode(hipStream_t stream, RecordNode& record) override {
    const SideScope scope(device_);
    const Capture capture = captureOf(stream);
    auto* node = static_cast<hipGraphNode_t>(record.node);
    if (node == nullptr) check(hipGraphAddEventRecordNode(&node, capture.graph, nullptr, 0, event_), kAction);
    record.node = node;
    const auto changeEdges = [&](auto change) {
      for (void* each : record.dependencies) {
        auto* const from = static_cast<hipGraphNode_t>(each);
        check(change(capture.graph, &from, &node, 1), kAction);
      }
    };
    changeEdges(hipGraphRemoveDependencies);
    record.dependencies.assign(capture.latest.begin(), capture.latest.end());
    changeEdges(hipGraphAddDependencies);
  }

 private:
  static constexpr const char* kAction = "order a graph's replays with the team's other calls";

  struct Capture {
    hipGraph_t graph;
    std::vector<hipGraphNode_t> latest;
  };

  static Capture captureOf(hipStream_t stream) {
    hipStreamCaptureStatus status{};
    unsigned long long id = 0;
    hipGraph_t graph = nullptr;
    const hipGraphNode_t* latest = nullptr;
    size_t count = 0;
    check(hipStreamGetCaptureInfo_v2(stream, &status, &id, &graph, &latest, &count), kAction);
    return {graph, {latest, latest + count}};
  }

  Gpu& gpu_;
  const int device_;
  hipEvent_t event_ = nullptr;
};

}  // namespace

std::unique_ptr<GpuEvent> HipGpu::createEvent(int device) { return std::make_unique<HipEvent>(*this, device); }

}  // namespace weft::detail::hip
