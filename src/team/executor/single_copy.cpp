#include "team/executor/single_copy.hpp"

#include <sys/uio.h>

#include "base/deadline.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"

namespace weft::detail {

PeerReader::PeerReader(Bootstrap& bootstrap, const std::vector<int>& members, FaultDomain& domain) : domain_(domain) {
  const int self = bootstrap.getRank();
  std::vector<Owner> all(bootstrap.getNranks());
  all[self] = {ownProcess(), self, &token_, token_};
  bootstrap.allGather(all.data(), sizeof(Owner));

  std::vector<uint8_t> readsAll(all.size());
  const auto isReadable = [&](int rank) { return copyFrom(all[rank], nullptr, nullptr, 0) == 0; };
  readsAll[self] = settings::kCrossMemoryAttach.flag() && std::ranges::all_of(members, isReadable) ? 1 : 0;
  bootstrap.allGather(readsAll.data(), 1);
  if (members.size() == 1 || std::ranges::any_of(members, [&](int rank) { return readsAll[rank] == 0; })) return;
  for (const int rank : members) owners_.push_back(all[rank]);
}

bool PeerReader::suits(uint64_t bytes) const { return bytes > 16 << 10 && !owners_.empty(); }

// The kernel may be unable to pin pages that the GPU's driver owns.
bool PeerReader::canExpose(const void* memory) const {
  return gpu_ == nullptr || gpu_->describe(memory).kind == MemoryKind::Pageable;
}

bool PeerReader::read(const TeamView& team, int peer, char* to, const char* from, uint64_t bytes) const {
  constexpr uint64_t kBytesPerCall = 16 << 20;  // So that a fault is noticed soon.
  uint64_t* abortFlag = &team.own->abortFlag;
  for (uint64_t at = 0; at < bytes; at += kBytesPerCall) {
    const int error = copyFrom(owners_[peer], to + at, from + at, std::min(bytes - at, kBytesPerCall));
    fence();  // Pairs with the one in `setAbortFlags`: an owner that has reused the buffer shows here.
    if (loadRelaxed(abortFlag) != 0) return false;
    if (error == 0 && loadRelaxed(team.faulted) == 0) continue;
    // If the peer has died, that is the fault to name.
    if (!Deadline(std::chrono::milliseconds(500)).poll([this] { return domain_.hasFault(); })) {
      domain_.raise({ErrorCode::SystemError,
                     text("{} could not copy from the buffer of rank {}: {}. If both buffers are sound, set "
                          "WEFT_CROSS_MEMORY_ATTACH=off",
                          domain_.options().ownName, owners_[peer].rank, std::generic_category().message(error))});
    }
    storeRelaxed(abortFlag, peer + 1);
    return false;
  }
  return true;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the system call writes there
int PeerReader::copyFrom(const Owner& owner, char* to, const char* from, uint64_t bytes) {
  Token seen{};
  const std::array here{iovec{&seen, sizeof seen}, iovec{to, bytes}};
  const std::array there{iovec{const_cast<Token*>(owner.place), sizeof seen}, iovec{const_cast<char*>(from), bytes}};
  const ssize_t copied = process_vm_readv(owner.process, here.data(), here.size(), there.data(), there.size(), 0);
  if (copied < 0) return errno;
  if (seen != owner.token) return ESRCH;
  return copied == static_cast<ssize_t>(sizeof seen + bytes) ? 0 : EFAULT;
}

}  // namespace weft::detail
