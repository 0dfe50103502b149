#pragma once

#include <cstdint>
#include <weft/fifo_device.hpp>
#include <weft/handle.hpp>

namespace weft {

namespace detail {
struct FifoState;
}

/// Carries triggers from any number of threads, of the current GPU or the CPU, to one host thread. Copies share it.
class WEFT_API Fifo : public detail::Handle<detail::FifoState> {
 public:
  using DeviceHandle = FifoDeviceHandle;

  /// `size` is from 1 to 2^20.
  Fifo(int size = DEFAULT_FIFO_SIZE);

  /// Reads the oldest trigger, if there is one, and leaves it there. Throws after a fault.
  bool poll(ProxyTrigger& trigger) const;
  /// The same in the form of MSCCL++ 0.9: both words are 0 if there is none, and else the top bit of `snd` is set.
  ProxyTrigger poll() const;
  /// Frees its place, and ends a `sync` on it.
  void pop() const;
  /// Does nothing, since devices see each `pop` at once.
  void flushTail(bool /*sync*/ = false) const {}
  /// How many triggers have been popped.
  uint64_t tail() const;
  int size() const;
  /// Throws the reason why a `push` or `sync` gave up, or a `Proxy` stopped, if one did.
  void check() const;
  /// From any thread: makes it a fault, which ends every `push` and `sync`.
  void abort() const;

  /// Valid while a copy of this object lives.
  DeviceHandle deviceHandle() const;
};

}  // namespace weft
