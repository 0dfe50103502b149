// Kernels poll Weft's memory while peers write it, which on AMD's GPUs takes fine-grained memory. HIP 5.2's
// virtual-memory calls cannot ask for that. So a piece is an ordinary allocation, and its file holds a `Voucher` for
// it.

#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/key.hpp"
#include "base/per_process.hpp"
#include "platform/gpu_queue.hpp"
#include "platform/hip/calls.hpp"
#include "platform/hip/hip_gpu.hpp"

namespace weft::detail::hip {

namespace {

/// The driver shares whole blocks of this size, and would cut smaller allocations from one.
constexpr size_t kGranuleBytes = 2 << 20;

struct Voucher {
  Token id;
  IpcHandle handle;
};

/// A process can open neither its own handles, nor another's twice.
struct KnownPieces {
  struct Entry {
    std::weak_ptr<char> memory;
    std::shared_ptr<char> untilMapped;
  };

  std::mutex mutex;
  std::map<Token, Entry> byId;
};

File fileOf(const Voucher& voucher) {
  const ReservedStandardDescriptors reserved;
  File file(checkSystem(memfd_create("weft", MFD_CLOEXEC), "make GPU memory shareable"));
  checkSystem(write(file.get(), &voucher, sizeof voucher), "make GPU memory shareable");
  return file;
}

Voucher voucherIn(const File& file) {
  Voucher voucher{};
  if (pread(file.get(), &voucher, sizeof voucher, 0) != sizeof voucher) throwInvalid("this is no memory of an AMD GPU");
  return voucher;
}

}  // namespace

Piece HipGpu::allocate(int device, size_t bytes) {
  const SideScope scope(device);
  const size_t rounded = roundUp(bytes, kGranuleBytes);
  void* base = nullptr;
  check(hipExtMallocWithFlags(&base, rounded, hipDeviceMallocFinegrained),
        text("allocate {} fine-grained bytes on GPU {}", bytes, device).c_str());
  const std::shared_ptr<char> memory(static_cast<char*>(base), [device](char* allocated) {
    if (!GpuQueue::mayUnmap()) return;
    releaseOn(device, [allocated] { return hipFree(allocated); });
  });

  const std::optional<IpcHandle> handle = exportAllocation(base, device);
  if (!handle) throwInvalid("HIP cannot share the memory of GPU {} between processes", device);
  const Voucher voucher{makeRandom<Token>(), *handle};
  Piece piece{fileOf(voucher), rounded};

  auto& known = perProcess<KnownPieces>();
  const std::scoped_lock lock(known.mutex);
  known.byId[voucher.id] = {memory, memory};
  return piece;
}

Pieces HipGpu::exportPieces(const void* /*pointer*/, size_t /*bytes*/, int /*device*/) { return {}; }

std::shared_ptr<char> HipGpu::mapPieces(std::span<const Piece> pieces, int device) {
  if (pieces.size() != 1) throwInvalid("shared memory of an AMD GPU comes in one piece, not {}", pieces.size());
  const Voucher voucher = voucherIn(pieces.front().file);

  auto& known = perProcess<KnownPieces>();
  std::unique_lock lock(known.mutex);
  std::erase_if(known.byId, [](const auto& each) { return each.second.memory.expired(); });
  KnownPieces::Entry& entry = known.byId[voucher.id];
  std::shared_ptr<char> memory = entry.memory.lock();
  if (!memory) memory = mapAllocation(voucher.handle, device);
  entry = {memory, nullptr};
  lock.unlock();

  if (describe(memory.get()).bytes < pieces.front().bytes) throwInvalid("GPU memory is smaller than its owner said");
  grantAccess(memory.get(), pieces.front().bytes, device);
  return memory;
}

// An allocation cannot be given the addresses of an earlier one.
void HipGpu::unmapPiece(std::span<char> /*addresses*/, int /*device*/) { throwInvalid("HIP cannot remap memory"); }

void HipGpu::remapPiece(char* /*base*/, const Piece& /*piece*/, int /*device*/) {
  throwInvalid("HIP cannot remap memory");
}

}  // namespace weft::detail::hip
