// Allocations, registrations and windows.

#include <weft/buffer.hpp>

#include "base/per_process.hpp"
#include "frontends/nccl/api.hpp"
#include "frontends/nccl/gpu.hpp"
#include "frontends/nccl/group.hpp"

namespace weft::nccl {

namespace {

struct Allocations {
  std::mutex& mutex = detail::forkSafeMutex<Allocations>();
  std::map<void*, Buffer> byAddress;
};

/// Never destroyed, because programs free memory from their own static destructors.
Allocations& allocations() {
  static auto& all = *new Allocations;
  return all;
}

}  // namespace

Result ncclMemAlloc(void** pointer, size_t bytes) {
  return guarded(__func__, [&] {
    *notNull(pointer, "the place for the pointer") = nullptr;
    if (bytes == 0) return;
    const Buffer buffer(currentDevice(), bytes);
    const std::scoped_lock lock(allocations().mutex);
    allocations().byAddress[buffer.data()] = buffer;
    *pointer = buffer.data();
  });
}

Result ncclMemFree(void* pointer) {
  return guarded(__func__, [&] {
    if (pointer == nullptr) return;
    std::unique_lock lock(allocations().mutex);
    const auto freed = allocations().byAddress.extract(pointer);
    lock.unlock();
    if (!freed) refuseArgument("this memory is not from ncclMemAlloc, or has been freed");
  });
}

// Each rank calls this on its own, whereas peers map memory only in a collective call. So it changes no transfer.
Result ncclCommRegister(Comm comm, void* pointer, size_t bytes, void** handle) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    *notNull(handle, "the place for the handle") = nullptr;
    if (bytes > 0) *handle = communicator->addRegistration({notNull(pointer, "the buffer"), false, {}});
  });
}

Result ncclCommDeregister(Comm comm, void* handle) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::find(comm);
    if (handle != nullptr) communicator->removeRegistration(handle, false);
  });
}

Result ncclCommWindowRegister(Comm comm, void* pointer, size_t bytes, void** window, int /*flags*/) {
  return groupable(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::findReady(comm);
    *notNull(window, "the place for the window") = nullptr;
    communicator->requireRunning();
    if (bytes == 0) refuseArgument("a window cannot be empty");
    void* handle = *window = communicator->addRegistration({notNull(pointer, "the buffer"), true, {}});
    const auto share = [=] {
      communicator->use([&](Team& team) {
        communicator->setBuffer(handle, blamingArguments(team, [&] { return team.registerBuffer(pointer, bytes); }));
      });
    };
    const auto undo = [=] {
      *window = nullptr;
      communicator->removeRegistration(handle, true);
    };
    return submitSetUp({communicator, share, undo});
  });
}

Result ncclCommWindowDeregister(Comm comm, void* window) {
  return guarded(__func__, [&] {
    const std::shared_ptr<Communicator> communicator = Communicator::find(comm);
    if (window != nullptr) communicator->removeRegistration(window, true);
  });
}

Result ncclWinGetUserPtr(Comm comm, void* window, void** pointer) {
  return guarded(__func__,
                 [&] { *notNull(pointer, "the place for the pointer") = Communicator::find(comm)->pointerOf(window); });
}

}  // namespace weft::nccl
