#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include <weft/device_type.hpp>
#include <weft/vendor.hpp>

#include "base/file.hpp"
#include "platform/work.hpp"

namespace weft::detail {

struct KernelFile;

using GpuStream = StreamObject*;

enum class MemoryKind : uint8_t { Pageable, Pinned, Managed, Gpu };

struct PointerInfo {
  MemoryKind kind = MemoryKind::Pageable;
  int device = -1;
  /// The allocation or address reservation around the pointer; empty for pageable memory.
  char* base = nullptr;
  size_t bytes = 0;
  uint64_t allocationId = 0;  ///< Never used twice in a process.
};

/// The same in all processes, whatever GPUs they see.
using GpuUuid = std::array<uint8_t, 16>;

/// What joins one GPU to another of its host, from the best to the worst.
enum class PeerLink : uint8_t {
  SameGpu,
  NvLink,  ///< Or xGMI.
  Pcie,
  Hidden,  ///< This process can learn nothing of the other GPU. Its memory may still be mapped.
  NoPeerAccess,
  LosesData,  ///< The driver maps the other's memory, but what went over the link did not arrive.
};

struct GpuProperties {
  std::string name;
  GpuUuid uuid;
  int multiprocessors;
  /// Whether kernels of several processes run side by side on it. Drivers before CUDA 12.3 do not say.
  std::optional<bool> sharedThroughMps;
  std::string pciAddress;  ///< As sysfs spells it.
};

/// Physical memory that another process can map from its file.
struct Piece {
  File file;
  uint64_t bytes;
};

/// Pieces that lie one after the other from `base`.
struct Pieces {
  char* base = nullptr;
  std::vector<Piece> pieces;
};

using IpcHandle = std::array<char, 64>;

/// Copies on a stream of the library's own, which never waits for the user's streams.
class CopyQueue {
 public:
  virtual ~CopyQueue() = default;
  /// For `gather`, `update`, `copyShort` and some stores. It waits for running kernels.
  virtual void loadKernels() = 0;

  /// One after the other.
  virtual void copy(std::span<const Copy> copies) = 0;
  /// In any order.
  virtual void copyBatch(std::span<const Copy> copies) = 0;
  /// In any order, by a kernel.
  virtual void gather(std::span<const Copy> copies) = 0;
  /// Stores a word of GPU memory after everything queued before.
  virtual void store(uint64_t* word, uint64_t value) = 0;
  /// By a kernel.
  virtual void update(WordUpdate asked, uint64_t* result) = 0;
  virtual void zero(void* dst, size_t bytes) = 0;
  virtual bool idle() = 0;
  /// A few bytes within the queue's own GPU, by a kernel where that starts sooner than the driver's copy.
  virtual void copyShort(Copy only) { copy({&only, 1}); }
};

/// An event, and the nodes through which a graph's replays wait for it and record it.
class GpuEvent {
 public:
  /// A node that records it, and the work that the node follows.
  struct RecordNode {
    void* node = nullptr;
    std::vector<void*> dependencies;
  };

  virtual ~GpuEvent() = default;
  /// Within a capture these two add an edge, and no node.
  virtual void record(GpuStream stream) = 0;
  virtual void holdBack(GpuStream stream) = 0;
  /// Records it for the time when a word of GPU memory has reached `value`.
  virtual void recordAt(const uint64_t* word, uint64_t value) = 0;
  virtual bool isDone() = 0;

  /// In each replay, what `stream` captures next waits for the record that was the latest at the graph's launch.
  virtual void addWaitNode(GpuStream stream) = 0;
  /// Makes `record` follow what `stream` has captured so far, and nothing else. The first call adds it to the graph.
  virtual void placeRecordNode(GpuStream stream, RecordNode& record) = 0;
};

/// The GPU runtime. No method breaks a graph capture or changes the current device.
/// A returned `shared_ptr<char>` unmaps its memory when the last copy goes.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual int deviceCount() = 0;
  /// The calling thread's device, if it has used or set one.
  virtual std::optional<int> chosenDevice() = 0;
  int currentDevice() { return chosenDevice().value_or(0); }
  /// The exception to the rule above.
  virtual void makeCurrent(int device) = 0;
  virtual GpuProperties properties(int device) = 0;
  /// Whether `device` can load and store in the memory of `owner`, another GPU.
  virtual bool hasPeerAccess(int device, int owner) = 0;
  /// Whether NVLink or xGMI joins the two, so that the atomics of `device` in the other's memory are atomic with all.
  virtual bool hasDirectLink(int device, int other) = 0;
  /// The same two, for a GPU that the runtime does not show to this process.
  virtual PeerLink linkToHidden(int /*device*/, const GpuUuid& /*other*/) { return PeerLink::Hidden; }
  virtual PointerInfo describe(const void* pointer) = 0;

  /// These two may wait for running kernels. The second does nothing where the driver cannot list a file's kernels.
  virtual void* findStatusWord(const KernelFile& file, int device) = 0;
  virtual void loadKernelFile(const KernelFile& file, int device) = 0;

  /// Memory that is not yet zeroed, and not yet mapped anywhere.
  virtual Piece allocate(int device, size_t bytes) = 0;
  /// Lets every GPU reach host memory at its own address.
  virtual void pin(void* memory, size_t bytes, int device) = 0;
  /// It waits for all running kernels, so most memory stays pinned for good.
  virtual void unpin(void* memory, int device) noexcept = 0;
  /// The virtual-memory mappings under a range; none if it has none, or if their owner did not allow sharing.
  virtual Pieces exportPieces(const void* pointer, size_t bytes, int device) = 0;
  virtual std::shared_ptr<char> mapPieces(std::span<const Piece> pieces, int device) = 0;
  /// Whether the next two work. They take a piece that `mapPieces` mapped alone away from its addresses, which stay
  /// reserved, and put another there.
  virtual bool canRemap() = 0;
  virtual void unmapPiece(std::span<char> addresses, int device) = 0;
  virtual void remapPiece(char* base, const Piece& piece, int device) = 0;
  /// Like `exportPieces`, for an allocation of `cudaMalloc`, from its base.
  virtual std::optional<IpcHandle> exportAllocation(void* base, int device) = 0;
  virtual std::shared_ptr<char> mapAllocation(const IpcHandle& handle, int device) = 0;
  /// Lets `device` load and store in GPU memory of this process, or throws.
  virtual void grantAccess(const void* pointer, size_t bytes, int device) = 0;

  /// Makes the runtime's blocking copies to the allocation end only once a NIC would see them.
  virtual void prepareForNic(const void* pointer, int device) = 0;
  /// Whole host pages of GPU memory; empty if the driver cannot export them.
  virtual File exportDmaBuf(std::span<char> pages, int device) = 0;
  /// Lets running kernels see what NICs have finished writing. Newer GPUs need nothing for that.
  virtual void flushNicWrites(int device) = 0;
  /// The address at which the GPU can store to a NIC's register; null if it cannot. Dropping it waits for kernels.
  virtual std::shared_ptr<void> mapRegister(void* word, int device) = 0;

  virtual std::unique_ptr<CopyQueue> createQueue(int device) = 0;
  virtual std::unique_ptr<GpuEvent> createEvent(int device) = 0;
  /// Has `end(state)` called once: when the graph that `stream` is capturing is gone, or when this fails.
  virtual void callAfterGraph(GpuStream stream, int device, void (*end)(void*), void* state) = 0;

  struct Kernel {
    void* function;
    /// It was compiled to wait for the kernel before it, so the GPU may set it up while that one winds down.
    bool mayStartEarly;
  };
  /// Makes sure that launching `kernel` will not have to load it, which waits for running kernels.
  virtual Kernel loadKernel(const GpuKernel& kernel, int device) = 0;
  virtual void launch(Kernel kernel, int device, uint32_t blocks, uint32_t threads, GpuStream stream,
                      void** arguments) = 0;

  struct StreamInfo {
    bool capturing;
    bool sharedByThreads;  ///< The legacy default stream.
    uint64_t id;           ///< Of the stream, or of its capture. Never used twice.
  };
  /// It has a high priority, and does not wait for the default stream. It is never destroyed.
  virtual GpuStream createStream(int device) = 0;
  virtual StreamInfo inspect(GpuStream stream, int device) = 0;
  /// Holds back later work in `stream` until a word of GPU memory has reached `value`.
  virtual void waitInStream(GpuStream stream, int device, const uint64_t* word, uint64_t value) = 0;
};

/// Null if this build or this host has no GPU. The first call starts the driver.
Gpu* findGpu();
/// Null unless the process has started the driver already, so that CPU programs never pay for it and can still fork.
Gpu* findStartedGpu();
/// Throws, with the reason, where `findGpu` returns null.
Gpu& requireGpu();

/// The vendor's words for a `cudaError_t` and a `CUresult`. Neither starts the driver.
std::string explainRuntimeError(int code);
std::string explainDriverError(int code);

}  // namespace weft::detail
