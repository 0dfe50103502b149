#include <utility>

#include "platform/cuda/cuda_gpu.hpp"
#include "platform/cuda/driver.hpp"

namespace weft::detail::cuda {

namespace {

class CudaEvent final : public GpuEvent {
 public:
  CudaEvent(Gpu& gpu, int device) : gpu_(gpu), device_(device) {
    const SideScope scope(device_);
    check(driver().cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "create an event");
  }
  ~CudaEvent() override {
    releaseOn(device_, [this] { driver().cuEventDestroy(event_); });
  }
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;

  void record(GpuStream stream) override {
    const DeviceScope scope(device_);
    check(driver().cuEventRecord(event_, stream), "record an event");
  }

  void holdBack(GpuStream stream) override { wait(stream, CU_EVENT_WAIT_DEFAULT); }

  void recordAt(const uint64_t* word, uint64_t value) override {
    const SideScope scope(device_);
    CUstream made = nullptr;
    check(driver().cuStreamCreate(&made, CU_STREAM_NON_BLOCKING), "create a stream");
    const std::unique_ptr<CUstream_st, decltype(Driver::cuStreamDestroy)> stream(made, driver().cuStreamDestroy);
    gpu_.waitInStream(stream.get(), device_, word, value);
    record(stream.get());
  }

  bool isDone() override {
    const SideScope scope(device_);
    const CUresult result = driver().cuEventQuery(event_);
    if (result != CUDA_ERROR_NOT_READY) check(result, "ask for an event");
    return result == CUDA_SUCCESS;
  }

  void addWaitNode(GpuStream stream) override { wait(stream, CU_EVENT_WAIT_EXTERNAL); }

  void placeRecordNode(GpuStream stream, RecordNode& record) override {
    constexpr const char* kAction = "order a graph's replays with the team's other calls";
    const SideScope scope(device_);
    CUstreamCaptureStatus status{};
    CUgraph graph = nullptr;
    const CUgraphNode* latest = nullptr;
    size_t count = 0;
    check(driver().captureInfo(stream, &status, nullptr, &graph, &latest, &count), kAction);
    const std::vector<void*> dependencies(latest, latest + count);

    // A capture lets edges be removed, but not nodes.
    auto* node = static_cast<CUgraphNode>(record.node);
    if (node == nullptr) check(driver().cuGraphAddEventRecordNode(&node, graph, nullptr, 0, event_), kAction);
    record.node = node;
    for (void* each : std::exchange(record.dependencies, dependencies)) {
      auto* const from = static_cast<CUgraphNode>(each);
      // A graph that allocates memory keeps its edges. The new ones imply them, so that only costs time.
      const CUresult result = driver().removeDependencies(graph, &from, &node, 1);
      if (result != CUDA_ERROR_NOT_SUPPORTED) check(result, kAction);
    }
    for (void* each : dependencies) {
      auto* const from = static_cast<CUgraphNode>(each);
      check(driver().addDependencies(graph, &from, &node, 1), kAction);
    }
  }

 private:
  void wait(GpuStream stream, unsigned flags) {
    const DeviceScope scope(device_);
    check(driver().cuStreamWaitEvent(stream, event_, flags), "order a stream after another");
  }

  Gpu& gpu_;
  const int device_;
  CUevent event_ = nullptr;
};

}  // namespace

std::unique_ptr<GpuEvent> CudaGpu::createEvent(int device) { return std::make_unique<CudaEvent>(*this, device); }

}  // namespace weft::detail::cuda
