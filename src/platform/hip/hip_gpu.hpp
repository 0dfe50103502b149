#pragma once

#include <hip/hip_runtime_api.h>

#include <exception>

#include "platform/gpu.hpp"

namespace weft::detail::hip {

// How the library calls HIP's runtime, which it shares with the program.

/// For a call that may fail. The program's next `hipGetLastError` does not hear of that.
bool succeeded(hipError_t result);
/// Throws unless `result` is a success. `action` completes "could not ...".
void check(hipError_t result, const char* action);

/// Makes `device` current for a while.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int previous_ = 0;
  bool switched_ = false;
};

/// The same, and lets this thread make calls that would otherwise break a graph capture in any thread.
class SideScope {
 public:
  explicit SideScope(int device);
  ~SideScope();
  SideScope(const SideScope&) = delete;
  SideScope& operator=(const SideScope&) = delete;

 private:
  DeviceScope device_;
  hipStreamCaptureMode mode_ = hipStreamCaptureModeRelaxed;
};

/// Makes a destructor's call on `device`. Failures are dropped, since the runtime may be shutting down.
template <class Release>
void releaseOn(int device, Release release) noexcept {
  try {
    const SideScope scope(device);
    succeeded(release());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

/// HIP launches a kernel by its address on the host.
inline Gpu::Kernel kernelAt(const void* address) { return {const_cast<void*>(address), false}; }

class HipGpu final : public Gpu {
 public:
  // devices.cpp
  int deviceCount() override;
  std::optional<int> chosenDevice() override;
  void makeCurrent(int device) override;
  GpuProperties properties(int device) override;
  bool hasPeerAccess(int device, int owner) override;
  bool hasDirectLink(int device, int other) override;
  void* findStatusWord(const KernelFile& file, int device) override;
  void loadKernelFile(const KernelFile& file, int device) override;

  // memory.cpp
  PointerInfo describe(const void* pointer) override;
  void pin(void* memory, size_t bytes, int device) override;
  void unpin(void* memory, int device) noexcept override;
  std::optional<IpcHandle> exportAllocation(void* base, int device) override;
  std::shared_ptr<char> mapAllocation(const IpcHandle& handle, int device) override;
  void grantAccess(const void* pointer, size_t bytes, int device) override;
  Piece allocate(int device, size_t bytes) override;
  Pieces exportPieces(const void* pointer, size_t bytes, int device) override;
  std::shared_ptr<char> mapPieces(std::span<const Piece> pieces, int device) override;
  bool canRemap() override { return false; }
  void unmapPiece(std::span<char> addresses, int device) override;
  void remapPiece(char* base, const Piece& piece, int device) override;
  void prepareForNic(const void* pointer, int device) override;
  File exportDmaBuf(std::span<char> pages, int device) override;
  void flushNicWrites(int device) override;
  std::shared_ptr<void> mapRegister(void* word, int device) override;

  // queue.cpp
  std::unique_ptr<CopyQueue> createQueue(int device) override;

  // event.cpp
  std::unique_ptr<GpuEvent> createEvent(int device) override;

  // streams.cpp
  void callAfterGraph(GpuStream stream, int device, void (*end)(void*), void* state) override;
  Kernel loadKernel(const GpuKernel& kernel, int device) override;
  void launch(Kernel kernel, int device, uint32_t blocks, uint32_t threads, GpuStream stream,
              void** arguments) override;
  StreamInfo inspect(GpuStream stream, int device) override;
  GpuStream createStream(int device) override;
  void waitInStream(GpuStream stream, int device, const uint64_t* word, uint64_t value) override;
};

}  // namespace weft::detail::hip
