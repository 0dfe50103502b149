#pragma once

#include "platform/gpu.hpp"

namespace weft::detail::cuda {

class CudaGpu final : public Gpu {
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

  // nvml.cpp
  PeerLink linkToHidden(int device, const GpuUuid& other) override;

  // memory.cpp
  PointerInfo describe(const void* pointer) override;
  Piece allocate(int device, size_t bytes) override;
  void pin(void* memory, size_t bytes, int device) override;
  void unpin(void* memory, int device) noexcept override;
  Pieces exportPieces(const void* pointer, size_t bytes, int device) override;
  std::shared_ptr<char> mapPieces(std::span<const Piece> pieces, int device) override;
  bool canRemap() override { return true; }
  void unmapPiece(std::span<char> addresses, int device) override;
  void remapPiece(char* base, const Piece& piece, int device) override;
  std::optional<IpcHandle> exportAllocation(void* base, int device) override;
  std::shared_ptr<char> mapAllocation(const IpcHandle& handle, int device) override;
  void grantAccess(const void* pointer, size_t bytes, int device) override;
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

}  // namespace weft::detail::cuda
