#include "transport/shared_memory/shared_memory_carrier.hpp"

#include <sys/uio.h>

#include "base/settings.hpp"

namespace weft::detail {

namespace {

void requireHostMemory(const Memory& memory) {
  if (memory.onGpu()) throwInvalid("the SharedMemory transport cannot reach GPU memory; connect with CudaIpc or Auto");
}

}  // namespace

SharedMemoryCarrier::SharedMemoryCarrier(Peer& peer) : peer_(peer), mayAttach_(settings::kCrossMemoryAttach.flag()) {}

void SharedMemoryCarrier::write(const Memory& dst, uint64_t dstOffset, const Memory& src, uint64_t srcOffset,
                                uint64_t bytes) {
  requireHostMemory(src);
  writeBytes(dst, dstOffset, {src.data() + srcOffset, bytes});
}

void SharedMemoryCarrier::writeBytes(const Memory& dst, uint64_t offset, ByteView bytes) {
  requireHostMemory(dst);
  if (dst.isWritableHere()) {
    std::memmove(dst.data() + offset, bytes.data(), bytes.size());
  } else if (const size_t written = writeAttached(dst, offset, bytes); written < bytes.size()) {
    peer_.write(dst.region(), offset + written, bytes.subspan(written));  // It also refuses what is gone.
  }
}

size_t SharedMemoryCarrier::writeAttached(const Memory& dst, uint64_t offset, ByteView bytes) {
  // The driver may move a managed page while the kernel writes to it, and that write is lost.
  const bool suitable = dst.isPrivate() && dst.kind() != MemoryKind::Managed;
  const pid_t process = mayAttach_ && suitable ? peer_.process() : 0;
  // The check also fails where attaching is not allowed.
  if (process == 0 || !dst.stillRegistered(process)) return 0;
  size_t written = 0;
  while (written < bytes.size()) {
    const iovec from{const_cast<char*>(bytes.data()) + written, bytes.size() - written};
    const iovec to{dst.ownersAddress() + offset + written, from.iov_len};
    const ssize_t count = process_vm_writev(process, &from, 1, &to, 1, 0);
    if (count <= 0) break;
    written += count;
  }
  return written;
}

void SharedMemoryCarrier::store(const Memory& dst, uint64_t offset, uint64_t value) {
  requireHostMemory(dst);
  // Cross-memory attach is of no use here, as it may store the word in parts.
  if (!dst.isWritableHere()) return peer_.store(dst.region(), offset, value);
  storeRelease(reinterpret_cast<uint64_t*>(dst.data() + offset), value);  // Pairs with the waiter's acquire.
}

}  // namespace weft::detail
