// NVML comes with the driver, and also knows the GPUs that CUDA_VISIBLE_DEVICES hides. Its header is a package of its
// own, so the little that is needed of it stands here.

#include "base/file.hpp"
#include "base/key.hpp"
#include "base/library.hpp"
#include "platform/cuda/cuda_gpu.hpp"
#include "platform/peer_link.hpp"

namespace weft::detail::cuda {

namespace {

class Nvml {
 public:
  enum class Capability { Write = 1, Atomics = 3 };

  /// Starting it can take a while, so only a process with hidden peers does.
  static const Nvml& get() {
    static const Nvml& nvml = *new Nvml;
    return nvml;
  }

  /// Null if this process may not use that GPU at all, or if there is no NVML.
  void* find(const GpuUuid& uuid) const {
    std::string name = toHex(uuid);
    for (const size_t dash : {20, 16, 12, 8}) name.insert(dash, "-");
    void* gpu = nullptr;
    return isStarted_ && findByUuid_(("GPU-" + name).c_str(), &gpu) == kOk ? gpu : nullptr;
  }

  /// Empty if it does not say.
  std::optional<bool> has(Capability capability, void* from, void* to) const {
    int status = 0;
    if (from == nullptr || to == nullptr || askForPeerStatus_(from, to, capability, &status) != kOk)
      return std::nullopt;
    return status == kOk;
  }

 private:
  static constexpr int kOk = 0;

  Nvml() {
    Library library("libnvidia-ml.so.1");
    int (*start)() = nullptr;
    library.find(start, "nvmlInit_v2");
    library.find(findByUuid_, "nvmlDeviceGetHandleByUUID");
    library.find(askForPeerStatus_, "nvmlDeviceGetP2PStatus");
    const ReservedStandardDescriptors reserved;
    isStarted_ = library.problem().empty() && start() == kOk;
  }

  int (*findByUuid_)(const char*, void**) = nullptr;
  int (*askForPeerStatus_)(void*, void*, Capability, int*) = nullptr;
  bool isStarted_ = false;
};

}  // namespace

PeerLink CudaGpu::linkToHidden(int device, const GpuUuid& other) {
  const Nvml& nvml = Nvml::get();
  void* from = nvml.find(uuidOfGpu(device));
  void* to = nvml.find(other);
  const std::optional<bool> writes = nvml.has(Nvml::Capability::Write, from, to);
  if (writes != true) return writes ? PeerLink::NoPeerAccess : PeerLink::Hidden;
  return nvml.has(Nvml::Capability::Atomics, from, to) == true ? PeerLink::NvLink : PeerLink::Pcie;
}

}  // namespace weft::detail::cuda
