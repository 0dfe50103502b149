#pragma once

// A request of a port channel, and the two ways in which it leaves the device: a proxy's ring, or the NIC's queue.

#include <weft/device/nic_path.hpp>

namespace weft {

using SemaphoreId = uint32_t;
using MemoryId = uint32_t;

namespace detail {

struct PortOrder {
  static constexpr uint32_t kPut = 1;
  static constexpr uint32_t kGet = 2;
  static constexpr uint32_t kSignal = 4;
  static constexpr uint32_t kInline = 8;  ///< The slot has a copy of the put's bytes.
  // Each of these comes alone, and changes the word at `remoteOffset` as the slot's `word` says.
  static constexpr uint32_t kStore = 16;
  static constexpr uint32_t kFetchAdd = 32;
  static constexpr uint32_t kCompareSwap = 64;

  uint32_t actions;
  SemaphoreId semaphore;
  MemoryId remote;
  MemoryId local;
  uint64_t remoteOffset;
  uint64_t localOffset;
  uint64_t bytes;
};

struct WordOrder {
  uint64_t value;
  uint64_t expected;
  uint64_t* result;  ///< In host memory, or null.
  WordForm form;
};

struct alignas(128) PortSlot {
  static constexpr uint64_t kInlineBytes = 64;

  PortOrder order;
  uint64_t filledFor;  ///< The position plus one. Released by the device, and acquired by the proxy.
  union alignas(16) {
    char payload[kInlineBytes];
    WordOrder word;
  };
};

/// A service's memories by their ids, as one connection's NICs know them. The host adds to it while kernels run.
struct NicTable {
  struct Row {
    NicWindow remote;
    NicWindow local;
  };

  /// Both are released by the host, this one last. Former rows stay.
  uint64_t count;
  uint64_t rows;  ///< An address.
};

/// One semaphore's channels in the mode `Device`. It and its table are in the device's own memory.
struct NicPort {
  WEFT_DEVICE_INLINE void post(const PortOrder& asked) const {
    NicOrder order;
    path->shortenSearch();
    translate(asked, order);
    path->post(order);
  }

  NicPath* path;
  const NicTable* table;
  NicWindow signal;

 private:
  WEFT_DEVICE_OUTLINE void translate(PortOrder asked, NicOrder& order) const {
    if ((asked.actions & (PortOrder::kPut | PortOrder::kGet)) != 0) addTransfer(asked, order);
    if ((asked.actions & PortOrder::kSignal) != 0) order.addSignal(signal, 0, 1, path->sink.place);
  }

  WEFT_DEVICE_INLINE void addTransfer(const PortOrder& asked, NicOrder& order) const {
    const uint64_t count = loadAcquire(&table->count);
    const auto* rows =
        reinterpret_cast<const NicTable::Row*>(loadAcquire(&table->rows));  // NOLINT(performance-no-int-to-ptr)
    const bool hasRemote = asked.remote < count && rows[asked.remote].remote.address != 0;
    if (!hasRemote || asked.local >= count || rows[asked.local].local.address == 0) {
      order.refuse(FaultCause::UnusableMemory, hasRemote ? asked.local : asked.remote, count);
      return;
    }
    const bool gets = (asked.actions & PortOrder::kGet) != 0;
    if (gets) order.steps = NicOrder::kBarrier;
    order.addTransfer(gets ? NicOpcode::Read : NicOpcode::Write, rows[asked.remote].remote, asked.remoteOffset,
                      rows[asked.local].local, asked.localOffset, asked.bytes, path->sink.place);
    if ((order.steps & NicOrder::kMain) != 0) path->followOverlapping(order);
  }
};

}  // namespace detail

}  // namespace weft
