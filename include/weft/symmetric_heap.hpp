#pragma once

#include <weft/device/symmetric_heap.hpp>
#include <weft/endpoint.hpp>
#include <weft/heap_team.hpp>
#include <weft/team.hpp>

namespace weft {

namespace detail {
class HeapState;
}

struct HeapOptions {
  /// `Auto` maps the heaps that it can, and reaches the rest over InfiniBand or else TCP. `Ethernet` and `IB0` to `IB7`
  /// are used for all other ranks, also on this host.
  Transport transport = Transport::Auto;
  /// In the mode `Device`, kernels post to the NIC. In any other a proxy does, and the owner carries out atomics.
  EndpointConfig::Ib ib = {};
  /// In the mode `Device`, how many different contexts there are: from 1 to 4,096.
  int contexts = 4;
  /// The most `HeapTeam`s that a rank is in at once, with that of all ranks: from 1 to 4,096. Each takes 386 KiB.
  int teams = 40;
  /// A rank that is lost or late fails only the devices' requests to it and their waits for it, whatever becomes of the
  /// team. Requests then go through the proxy. All ranks give the same value.
  bool isolatesRanks = false;
  /// Over TCP, a small kernel moves scattered puts between the GPU and the sockets, which is far faster than a copy for
  /// each. The kernels that wait for this heap must then leave room on the GPU for one more block.
  bool copiesWithKernels = false;
};

/// Memory of which every rank of a team has the same amount, with the same objects at the same offsets. Copies share
/// it. It keeps its team, and shares that one's time limit and faults. Its collective calls count as calls of the team.
///
/// Before the last copy goes, let the kernels that use it finish, and call `barrier`.
class WEFT_API SymmetricHeap : public detail::Handle<detail::HeapState> {
 public:
  using DeviceHandle = SymmetricHeapDeviceHandle;

  static constexpr size_t kDefaultAlignment = 256;
  /// The limit on a GPU. A heap on the CPU also takes any larger alignment up to its own size.
  static constexpr size_t kMaxAlignment = 2 << 20;

  SymmetricHeap() = default;
  /// Collective. On the team's device.
  SymmetricHeap(const Team& team, size_t bytes, const HeapOptions& options = {});
  explicit SymmetricHeap(Handle handle) : Handle(std::move(handle)) {}

  /// Collective. Zeroed memory, or null for none. `alignment` is a power of two. If the heap has no room, or the ranks
  /// ask for different amounts, all of them throw and the heap stays usable.
  template <class T = char>
  T* allocate(size_t count, size_t alignment = kDefaultAlignment) {
    return static_cast<T*>(allocateBytes(detail::bytesOf<T>(count), alignment));
  }
  /// Collective, and a `barrier` too. The pointer is one that `allocate` gave, or null.
  void deallocate(const void* pointer);
  /// Collective, and a `barrier` too. The block with another count, not 0, which may move. It keeps its elements, and
  /// the new ones are zero. If this throws, the block stays as it was.
  template <class T>
  T* reallocate(T* pointer, size_t count) {
    return static_cast<T*>(reallocateBytes(pointer, detail::bytesOf<T>(count)));
  }
  /// Collective. Completes what this rank's device has requested, and waits for all ranks. It does not wait for
  /// kernels.
  void barrier();

  /// Where this rank's device can load and store that rank's object. Null if it cannot.
  void* pointerTo(const void* symmetric, int rank) const;
  /// Copies host memory into this rank's own heap, and waits for no kernel.
  void write(void* symmetric, const void* from, size_t bytes);

  /// All ranks, for collectives inside kernels.
  HeapTeam team() const;
  /// Collective among these ranks alone, which become the members in this order. Ranks that give different lists time
  /// out, or throw.
  HeapTeam team(const std::vector<int>& ranks);

  /// For the team's device: a kernel's argument, or an object that CPU threads call. Valid while the heap lives.
  DeviceHandle deviceHandle() const;
  /// Throws the team's first fault, if there is one.
  void check() const;

 private:
  void* allocateBytes(size_t bytes, size_t alignment);
  void* reallocateBytes(const void* pointer, size_t bytes);
};

}  // namespace weft
