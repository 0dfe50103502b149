#include "team/calls/transfer_list.hpp"

#include <bit>
#include <cstring>

namespace weft::detail {

TransferList::TransferList(Device device, const Island& island, NetworkProxy* networkProxy, Executor& executor)
    : device_(device),
      island_(island),
      networkProxy_(networkProxy),
      executor_(executor),
      room_(island.view().own->transferTable) {}

void TransferList::prepare(std::span<Transfer> transfers, PipeKind kind, bool sendsFirst, Executor::Request& request) {
  sortByPipe(transfers);
  queues_.clear();
  messages_.clear();
  uploads_.clear();
  uint32_t sendingQueues = 0;
  request.plan = {Algorithm::Auto, 1, kBulkThreads, 0};
  for (uint32_t index = 0; index < transfers.size(); ++index) {
    const Transfer& each = transfers[index];
    const Pipe pipe = island_.has(each.peer) ? island_.pipeWith(each.peer, each.sends, kind)
                                             : networkProxy_->pipeFor(each.peer, each.sends, kind, each.bytes);
    if (index == 0 || transfers[index - 1].peer != each.peer || transfers[index - 1].sends != each.sends) {
      queues_.push_back({pipe, index, index});
      sendingQueues += each.sends ? 1 : 0;
    }
    ++queues_.back().end;
    const bool isOwnCall = each.signature != 0;
    messages_.push_back({each.data, each.addend, each.bytes, isOwnCall ? each.signature : request.call.signature,
                         isOwnCall ? each.ownCall : request.call.signature});
    request.plan.blocks = std::max(request.plan.blocks, pipe.shape.lanesFor(each.bytes));
    request.combines = request.combines || each.addend != nullptr;
  }

  const TransferHeader header{sendingQueues, static_cast<uint32_t>(queues_.size()), request.type, sendsFirst, kind};
  table_ = {header, queues_.data(), messages_.data(), nullptr};
  const uint64_t cursors = queues_.size() > table_.pollers() ? queues_.size() * request.plan.blocks : 0;
  if (!island_.shape().onGpu) {
    if (cursors_.size() < cursors) cursors_.resize(cursors);
    table_.cursors = cursors_.data();
    request.table = &table_;
  } else if (!request.combines && isBriefWork() && tryFill(brief_)) {
    request.briefTransfers = &brief_;
    request.plan.threads = brief_.queueCount * kWarpLanes;
  } else if (tryFill(few_)) {
    request.transfers = &few_;
  } else {
    placeTableOnGpu(cursors);
    request.table = &table_;
  }
}

/// Sends come first. Each rank begins with its neighbours, so that not all turn to the same peer at once.
void TransferList::sortByPipe(std::span<Transfer> transfers) const {
  const int self = island_.members()[island_.view().rank];
  const auto place = [self](const Transfer& each) {
    // Unsigned, so that it counts round the ranks.
    return std::pair(!each.sends, static_cast<uint32_t>(each.sends ? each.peer - self : self - each.peer));
  };
  if (!std::ranges::is_sorted(transfers, {}, place)) std::ranges::stable_sort(transfers, {}, place);
}

bool TransferList::isBriefWork() const {
  return !queues_.empty() && std::ranges::all_of(queues_, [&](const TransferQueue& queue) {
    return std::all_of(messages_.begin() + queue.first, messages_.begin() + queue.end,
                       [&](const TransferMessage& message) { return isBrief(queue.pipe.shape, message.bytes); });
  });
}

template <class Work>
bool TransferList::tryFill(Work& work) const {
  if (queues_.size() > Work::kMaxQueues || messages_.size() > Work::kMaxMessages) return false;
  static_cast<TransferHeader&>(work) = table_;
  std::ranges::copy(queues_, work.queues);
  std::ranges::copy(messages_, work.messages);
  return true;
}

void TransferList::placeTableOnGpu(uint64_t cursors) {
  const uint64_t queueBytes = queues_.size() * sizeof(TransferQueue);
  const uint64_t messageBytes = messages_.size() * sizeof(TransferMessage);
  const uint64_t bytes = queueBytes + messageBytes + cursors * sizeof(PipeCursor<TransferTable>);
  if (bytes > room_.size()) {
    const Buffer& grown = grownRooms_.emplace_back(device_, std::bit_ceil(std::max<uint64_t>(bytes, 2 << 20)));
    executor_.keepPastEnd(grown);
    room_ = {static_cast<char*>(grown.data()), grown.size()};
  }
  char* messages = room_.data() + queueBytes;
  addUploads(room_.data(), queues_.data(), queueBytes);
  addUploads(messages, messages_.data(), messageBytes);
  table_.queues = reinterpret_cast<const TransferQueue*>(room_.data());
  table_.messages = reinterpret_cast<const TransferMessage*>(messages);
  table_.cursors = reinterpret_cast<PipeCursor<TransferTable>*>(messages + messageBytes);
}

void TransferList::addUploads(char* to, const void* from, uint64_t bytes) {
  static_assert(sizeof(TransferQueue) % sizeof(uint64_t) == 0 && sizeof(TransferMessage) % sizeof(uint64_t) == 0);
  for (uint64_t at = 0; at < bytes; at += sizeof(Upload::words)) {
    Upload& upload = uploads_.emplace_back();
    upload.to = reinterpret_cast<uint64_t*>(to + at);
    upload.count = std::min<uint64_t>(bytes - at, sizeof(Upload::words)) / sizeof(uint64_t);
    std::memcpy(upload.words, static_cast<const char*>(from) + at, upload.count * sizeof(uint64_t));
  }
}

}  // namespace weft::detail
