#include "platform/shared_memory.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <map>
#include <memory>
#include <mutex>
#include <weft/buffer.hpp>
#include <weft/device/target.hpp>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/per_process.hpp"
#include "platform/device.hpp"

namespace weft {
namespace detail {
namespace {

/// What a forked child has in place of a shared mapping. Pointers that it inherited never change its parent's memory.
enum class InChild {
  CopyOnWrite,  ///< The file must stay open for as long as the mapping.
  ReadOnly,
};

struct SharedMappings {
  struct Entry {
    size_t bytes;
    int descriptor;
    InChild inChild;
  };

  std::mutex mutex;
  std::map<void*, Entry> byAddress;
};

SharedMappings& sharedMappings() {
  static SharedMappings& all = *new SharedMappings;
  return all;
}

void unshareInChild() {
  SharedMappings& all = sharedMappings();
  for (const auto& [base, entry] : std::exchange(all.byAddress, {})) {
    constexpr int kPrivate = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    if (entry.inChild == InChild::ReadOnly ||
        mmap(base, entry.bytes, PROT_READ | PROT_WRITE, kPrivate, entry.descriptor, 0) == MAP_FAILED) {
      mprotect(base, entry.bytes, PROT_READ);
    }
  }
  all.mutex.unlock();
}

/// At load, so that in a child this runs before the handler of `File`, which takes the descriptors away.
[[gnu::constructor(101)]] void unshareInChildren() {
  pthread_atfork([] { sharedMappings().mutex.lock(); }, [] { sharedMappings().mutex.unlock(); }, unshareInChild);
}

std::shared_ptr<char> mapShared(const File& file, size_t bytes, InChild inChild) {
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) {
    const int code = errno;
    throw SysError(text("could not map {} bytes of shared memory", bytes), code);
  }
  madvise(base, bytes, MADV_HUGEPAGE);  // Only a hint: most hosts allow none for shared memory.
  std::shared_ptr<char> mapping(static_cast<char*>(base), [bytes](char* start) {
    std::unique_lock lock(sharedMappings().mutex);
    sharedMappings().byAddress.erase(start);
    lock.unlock();
    munmap(start, bytes);
  });
  const std::scoped_lock lock(sharedMappings().mutex);
  sharedMappings().byAddress[base] = {bytes, file.get(), inChild};
  return mapping;
}

constexpr size_t kMaxBytes = size_t{1} << 46;

struct Shares {
  struct Allocation {
    size_t bytes;
    std::weak_ptr<const Share> share;
  };

  struct Entry {
    std::weak_ptr<const Share> share;
    const std::vector<Piece>* pieces;  ///< Valid under the mutex, which the share's destructor takes.
  };

  std::mutex mutex;
  std::map<Token, Entry> byId;
  std::map<uintptr_t, Allocation> byAddress;
};

/// Anonymous, so that a killed job leaves nothing behind; sealed, so that no peer can shrink it under the others.
Piece allocateHost(size_t bytes) {
  if (bytes > softLimit(RLIMIT_FSIZE))  // Going past it would end the process with SIGXFSZ.
    throw SysError(text("could not make {} bytes of shared memory, which counts as a file", bytes), EFBIG);
  const ReservedStandardDescriptors reserved;
  File file(checkSystem(memfd_create("weft", MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"));
  checkSystem(ftruncate(file.get(), static_cast<off_t>(bytes)), "size shared memory");
  checkSystem(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL), "seal shared memory");
  return {std::move(file), bytes};
}

std::shared_ptr<char> mapHost(const Piece& piece, InChild inChild) {
  struct stat status{};
  checkSystem(fstat(piece.file.get(), &status), "measure shared memory");
  if (static_cast<size_t>(status.st_size) < piece.bytes) throwInvalid("shared memory is smaller than its owner said");
  return mapShared(piece.file, piece.bytes, inChild);
}

std::shared_ptr<const Share> publish(Pieces pieces, const std::shared_ptr<char>& ownMapping = nullptr,
                                     size_t ownBytes = 0) {
  auto share = std::make_shared<const Share>(std::move(pieces), ownMapping);
  auto& shares = perProcess<Shares>();
  const std::scoped_lock lock(shares.mutex);
  shares.byId[share->id()] = {share, &share->pieces()};
  if (ownMapping) shares.byAddress[addressOf(share->base())] = {ownBytes, share};
  return share;
}

std::shared_ptr<const Share> findAllocation(uintptr_t address, size_t bytes) {
  auto& shares = perProcess<Shares>();
  const std::scoped_lock lock(shares.mutex);
  auto found = shares.byAddress.upper_bound(address);
  if (found == shares.byAddress.begin()) return nullptr;
  const auto& [base, allocation] = *--found;
  if (address - base >= allocation.bytes) return nullptr;
  if (!fits(address - base, bytes, allocation.bytes)) {
    throwInvalid("the range of {} bytes goes outside its Buffer, which ends after {}", bytes,
                 allocation.bytes - (address - base));
  }
  return allocation.share.lock();
}

}  // namespace

uint64_t totalBytes(std::span<const Piece> pieces) {
  uint64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes;
  return bytes;
}

std::shared_ptr<char> mapPieces(std::span<const Piece> pieces, Device device) {
  if (isGpu(device)) return requireGpu().mapPieces(pieces, device.id);
  if (pieces.size() != 1) throwInvalid("shared host memory comes in one piece, not {}", pieces.size());
  return mapHost(pieces.front(), InChild::ReadOnly);
}

std::shared_ptr<const Share> Share::allocate(Device device, size_t bytes) {
  if (bytes > kMaxBytes) throwInvalid("cannot allocate {} bytes: the limit is 64 TiB", bytes);
  bytes = std::max<size_t>(bytes, 1);
  Pieces made;
  made.pieces.push_back(isGpu(device) ? requireGpu().allocate(device.id, bytes) : allocateHost(bytes));
  const std::shared_ptr<char> mapping =
      isGpu(device) ? mapPieces(made.pieces, device) : mapHost(made.pieces.front(), InChild::CopyOnWrite);
  made.base = mapping.get();
  if (isGpu(device)) fillWithZeros(device, made.base, made.pieces.front().bytes);
  return publish(std::move(made), mapping, bytes);
}

std::shared_ptr<const Share> Share::replace(std::span<char> pages, const std::function<void(const File&)>& move) {
  Pieces made{pages.data(), {}};
  move(made.pieces.emplace_back(allocateHost(pages.size())).file);
  return publish(std::move(made), {pages.data(), [](char* /*kept*/) {}}, pages.size());
}

std::shared_ptr<const Share> Share::around(const void* pointer, size_t bytes, const PointerInfo& info) {
  if (auto allocation = findAllocation(addressOf(pointer), bytes)) return allocation;
  if (info.kind != MemoryKind::Gpu) return nullptr;
  Pieces found = requireGpu().exportPieces(pointer, bytes, info.device);
  return found.pieces.empty() ? nullptr : publish(std::move(found));
}

std::shared_ptr<const Share> Share::find(const Token& id) {
  auto& shares = perProcess<Shares>();
  const std::scoped_lock lock(shares.mutex);
  const auto found = shares.byId.find(id);
  return found != shares.byId.end() ? found->second.share.lock() : nullptr;
}

std::vector<Piece> Share::copyPieces(const Token& id) {
  auto& shares = perProcess<Shares>();
  const std::scoped_lock lock(shares.mutex);
  std::vector<Piece> copies;
  if (const auto found = shares.byId.find(id); found != shares.byId.end()) {
    for (const Piece& piece : *found->second.pieces) copies.push_back({piece.file.duplicate(), piece.bytes});
  }
  return copies;
}

Share::Share(Pieces pieces, std::shared_ptr<char> ownMapping)
    : pieces_(std::move(pieces)), ownMapping_(std::move(ownMapping)) {}

void Share::deallocate(int device) const {
  Piece& piece = pieces_.pieces.front();
  if (!piece.file) return;
  requireGpu().unmapPiece({base(), piece.bytes}, device);
  File closed;  // Outlives the lock, because closing it frees the memory.
  const std::scoped_lock lock(perProcess<Shares>().mutex);
  std::swap(closed, piece.file);
}

void Share::reallocate(int device) const {
  Piece& piece = pieces_.pieces.front();
  if (piece.file) return;
  Piece fresh = requireGpu().allocate(device, piece.bytes);
  requireGpu().remapPiece(base(), fresh, device);
  const std::scoped_lock lock(perProcess<Shares>().mutex);
  piece.file = std::move(fresh.file);
}

Share::~Share() {
  auto& shares = perProcess<Shares>();
  const std::scoped_lock lock(shares.mutex);
  shares.byId.erase(id_);
  if (ownMapping_) shares.byAddress.erase(addressOf(base()));
}

}  // namespace detail

Buffer::Buffer(Device device, size_t bytes) : size_(bytes), device_(detail::resolve(device)) {
  const auto share = detail::Share::allocate(device_, bytes);
  memory_ = std::shared_ptr<void>(share, share->base());
}

}  // namespace weft
