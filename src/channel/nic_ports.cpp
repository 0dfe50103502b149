#include "channel/nic_ports.hpp"

#include "platform/device.hpp"

namespace weft::detail {

NicPorts::NicPorts(Connection connection)
    : connection_(std::move(connection)),
      state_(inside(connection_)),
      posting_(*state_.carrier().devicePosting()),
      path_(posting_.portPath()),
      table_(allocatePrivateBlock(connection_.localDevice(), sizeof(NicTable))) {
  state_.allowBypass();
}

void NicPorts::catchUp(const PortTables& tables) {
  while (rows_.size() < tables.memories.next(0)) add(inside(tables.memories.at(rows_.size())));
}

void NicPorts::add(const Memory& memory) {
  constexpr size_t kFirstRows = 16;
  // A service's memories need not be meant for each of its connections, so a refusal counts only once one is used.
  const auto windowFor = [&](bool isRemote) -> NicWindow {
    if (memory.ownerProcess() != (isRemote ? state_.remote : state_.local).pidHash()) return {};
    try {
      if (isRemote) {
        state_.validateRemote("destination", memory);
      } else {
        state_.validateLocal("source", memory);
      }
      return isRemote ? posting_.remoteWindow(memory) : posting_.localWindow(memory);
    } catch (const BaseError&) {
      refusals_[{rows_.size(), isRemote}] = std::current_exception();
      return {};
    }
  };
  const NicTable::Row row{windowFor(true), windowFor(false)};

  // In an order that lets the next call go on after any failure.
  const Device device = connection_.localDevice();
  if (copies_.empty() || rows_.size() == kFirstRows << (copies_.size() - 1)) {
    const std::shared_ptr<void> longer = allocatePrivateBlock(device, (kFirstRows << copies_.size()) * sizeof row);
    if (!rows_.empty()) copyWith(device, longer.get(), rows_.data(), rows_.size() * sizeof row);
    publishToDevice(device, &table()->rows, addressOf(longer.get()));
    copies_.push_back(longer);
  }
  copyToDevice(device, static_cast<NicTable::Row*>(copies_.back().get()) + rows_.size(), row);
  publishToDevice(device, &table()->count, rows_.size() + 1);
  rows_.push_back(row);
}

void NicPorts::requireReach(MemoryId remote, MemoryId local, const PortTables& tables) {
  catchUp(tables);
  for (const auto& use : {std::pair(remote, true), std::pair(local, false)}) {
    if (const auto refusal = refusals_.find(use); refusal != refusals_.end()) std::rethrow_exception(refusal->second);
  }
}

const NicPort* NicPorts::portFor(SemaphoreId id, const Semaphore& semaphore) {
  if (!ports_.contains(id)) {
    const NicPort port{path_, table(), posting_.remoteWindow(inside(semaphore.remoteMemory()))};
    const std::shared_ptr<void> block = allocatePrivateBlock(connection_.localDevice(), sizeof port);
    copyToDevice(connection_.localDevice(), static_cast<NicPort*>(block.get()), port);
    ports_[id] = block;
  }
  return static_cast<const NicPort*>(ports_.at(id).get());
}

}  // namespace weft::detail
