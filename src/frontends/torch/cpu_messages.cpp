#include "cpu_messages.hpp"

#include <ATen/ATen.h>

namespace weft::pytorch {

WorkPointer CpuMessages::send(Operation operation, int peer, int64_t tag) {
  const Tensor data = dense(operation.inputs.front());
  const Header header{tag, data.numel(), static_cast<int64_t>(data.nbytes()), static_cast<int64_t>(data.scalar_type())};
  auto work = c10::make_intrusive<Work>(teams_, std::move(operation));
  if (peer == teams_->rank()) {
    deliverOrKeep({peer, header, data.detach().clone()});
    work->complete();
    return work;
  }
  std::unique_lock lock(mutex_);
  TaskQueue& sender = senders_[peer];
  lock.unlock();
  sender.post([self = shared_from_this(), work, data, header = header, peer]() mutable {
    work->completeAfter([&] {
      // First, since the peer may leave as soon as it has the data.
      self->teams_->cpu().bootstrap()->send(nullptr, 0, peer, kAnnouncementTag);
      self->transfer(Collective::Send, &header, sizeof header, peer);
      self->transfer(Collective::Send, const_cast<void*>(data.const_data_ptr()), header.bytes, peer);
    });
  });
  return work;
}

WorkPointer CpuMessages::recv(Operation operation, int peer, int64_t tag) {
  auto receive = c10::make_intrusive<Receive>(shared_from_this(), std::move(operation), peer, tag);
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find_if(
      unexpected_, [&](const Unexpected& each) { return receive->accepts(each.peer) && each.header.tag == tag; });
  if (found != unexpected_.end()) {
    const Unexpected message = std::move(*found);
    unexpected_.erase(found);
    receive->source = message.peer;
    lock.unlock();
    deliver(*receive, message);
    return receive;
  }
  if (failure_) std::rethrow_exception(failure_);
  if (!listeningOn_) {
    listeningOn_ = teams_->cpu().bootstrap();
    listener_.post([this, bootstrap = listeningOn_] { listen(*bootstrap); });
    watcher_.post([this, bootstrap = listeningOn_] { watchForLeavers(*bootstrap); });
  }
  posted_.push_back(receive);
  wakeReader(lock);
  return receive;
}

void CpuMessages::transfer(Collective kind, void* data, int64_t bytes, int peer) {
  const TeamCall call{kind, data, data, static_cast<size_t>(bytes), DataType::UInt8, {}, peer};
  try {
    teams_->cpu().submit(&call, 1, {.isAsync = false, .isConcurrent = true});
  } catch (const std::exception& error) {
    // If half a message were left, the next would take its data for a header.
    teams_->cpu().fail(error.what(), ErrorCode::InvalidUsage);
    throw;
  }
}

void CpuMessages::listen(TcpBootstrap& bootstrap) {
  try {
    std::vector<char> empty;
    for (int peer = 0; (peer = bootstrap.recvFromAny(empty, kAnnouncementTag)) != teams_->rank();) {
      std::unique_lock lock(mutex_);
      ++sources_[peer].announced;
      wakeReader(lock);
    }
  } catch (const std::exception&) {
    // A peer may have ended just after its last send, which the team still lets arrive.
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, Milliseconds(100), [this] { return failure_ != nullptr; });
    lock.unlock();
    failReceives(std::current_exception());
  }
}

/// A receive that nobody waits for, or one from any source, would not learn that its senders have left.
void CpuMessages::watchForLeavers(TcpBootstrap& bootstrap) {
  const auto mayStillSend = [&](const Receive& receive) {
    for (int peer = 0; peer < teams_->size(); ++peer) {
      const bool counts =
          receive.peer == kAnySource ? peer != teams_->rank() || teams_->size() == 1 : peer == receive.peer;
      if (counts && !bootstrap.hasLeft(peer)) return true;
    }
    return false;
  };
  std::list<ReceivePointer> hopeless;
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, Milliseconds(100), [this] { return failure_ != nullptr; })) {
    // By now the senders' last announcements have been counted.
    const auto isStuck = [&](const ReceivePointer& each) {
      const auto hasMore = [&](const auto& source) {
        return each->accepts(source.first) && (source.second.announced > 0 || source.second.isBeingRead);
      };
      return each->source == kAnySource && std::ranges::none_of(sources_, hasMore);
    };
    const auto stuck = std::ranges::find_if(hopeless, isStuck);
    const std::optional<int> peer = stuck != hopeless.end() ? std::optional((*stuck)->peer) : std::nullopt;
    std::list<ReceivePointer> open = posted_;
    lock.unlock();
    try {
      if (peer) {
        const Team team = teams_->cpu();
        teams_->fail(c10::str(peer == kAnySource ? "every other rank" : team.describeRank(*peer), " has left, while ",
                              team.describeRank(team.rank()), " waits for a message"),
                     ErrorCode::RemoteError, *peer);
      }
      std::erase_if(open, [&](const ReceivePointer& each) { return mayStillSend(*each); });
    } catch (const std::exception&) {
      return;  // The listener gets the fault too.
    }
    hopeless = std::move(open);
    lock.lock();
  }
}

std::optional<int> CpuMessages::findAnnounced() const {
  for (const auto& [peer, source] : sources_) {
    const auto wantsIt = [peer = peer](const ReceivePointer& each) { return each->accepts(peer); };
    if (source.announced > 0 && !source.isBeingRead && std::ranges::any_of(posted_, wantsIt)) return peer;
  }
  return std::nullopt;
}

/// It unlocks.
void CpuMessages::wakeReader(std::unique_lock<std::mutex>& lock) {
  const bool hasWork = findAnnounced().has_value();
  lock.unlock();
  if (hasWork) reader_.post([self = shared_from_this()] { self->readAnnounced(); });
}

void CpuMessages::readAnnounced() {
  std::unique_lock lock(mutex_);
  const std::optional<int> peer = findAnnounced();
  if (!peer) return;
  sources_[*peer].isBeingRead = true;
  lock.unlock();
  readNext(*peer);
}

void CpuMessages::await(Receive& receive) {
  const auto start = std::chrono::steady_clock::now();
  for (std::unique_lock lock(mutex_); receive.source == kAnySource && !failure_; lock.lock()) {
    const bool isFromPeer = receive.peer != kAnySource && receive.peer != teams_->rank();
    // A future's callback may be waiting on the reader's own thread.
    const std::optional<int> peer = isFromPeer ? receive.peer : findAnnounced();
    if (peer && !std::exchange(sources_[*peer].isBeingRead, true)) {
      lock.unlock();
      readNext(*peer);
      continue;
    }
    changed_.wait_for(lock, InterruptCheck::kPeriod / 2);
    lock.unlock();
    InterruptCheck::throwIfInterrupted();
    if (isFromPeer || std::chrono::steady_clock::now() - start < teams_->timeout()) continue;
    teams_->fail(c10::str(teams_->cpu().describeRank(teams_->rank()), " timed out after ",
                          std::chrono::duration<double>(teams_->timeout()).count(),
                          " s waiting for a message with tag ", receive.tag),
                 ErrorCode::Timeout);
  }
}

CpuMessages::ReceivePointer CpuMessages::takeMatch(int peer, int64_t tag) {
  const auto found = std::ranges::find_if(
      posted_, [&](const ReceivePointer& each) { return each->accepts(peer) && each->tag == tag; });
  if (found == posted_.end()) return {};
  ReceivePointer receive = std::move(*found);
  posted_.erase(found);
  receive->source = peer;
  changed_.notify_all();
  return receive;
}

void CpuMessages::readNext(int peer) {
  Unexpected message{peer, {}, {}};
  ReceivePointer receive;
  std::exception_ptr error;
  try {
    transfer(Collective::Recv, &message.header, sizeof message.header, peer);
    {
      const std::scoped_lock lock(mutex_);
      receive = takeMatch(peer, message.header.tag);
    }
    if (receive) requireFit(*receive, peer, message.header);
    message.bytes = receive ? receive->data : at::empty(message.header.bytes, at::kByte);
    transfer(Collective::Recv, message.bytes.mutable_data_ptr(), message.header.bytes, peer);
  } catch (const std::exception&) {
    error = std::current_exception();
    failReceives(error);  // Before another thread may read, which would take the data for a header.
  }

  std::unique_lock lock(mutex_);
  if (!error && !receive) receive = takeMatch(peer, message.header.tag);  // One may have been posted meanwhile.
  if (!error && !receive) unexpected_.push_back(message);
  --sources_[peer].announced;
  sources_[peer].isBeingRead = false;
  changed_.notify_all();
  wakeReader(lock);
  if (receive && error) return receive->complete(error);
  if (receive) deliver(*receive, message);
}

void CpuMessages::deliverOrKeep(Unexpected message) {
  std::unique_lock lock(mutex_);
  const ReceivePointer receive = takeMatch(message.peer, message.header.tag);
  if (!receive) return unexpected_.push_back(std::move(message));
  lock.unlock();
  deliver(*receive, message);
}

void CpuMessages::deliver(Receive& receive, const Unexpected& message) {
  receive.completeAfter([&] {
    if (!message.bytes.is_same(receive.data)) {
      requireFit(receive, message.peer, message.header);
      std::copy_n(static_cast<const char*>(message.bytes.const_data_ptr()), message.header.bytes,
                  static_cast<char*>(receive.data.mutable_data_ptr()));
    }
    copyInto(receive.operation().outputs.front(), receive.data);
  });
}

void CpuMessages::requireFit(const Receive& receive, int peer, const Header& header) {
  const auto type = static_cast<at::ScalarType>(header.type);
  if (header.bytes == static_cast<int64_t>(receive.data.nbytes()) && type == receive.data.scalar_type()) return;
  const Team team = teams_->cpu();
  teams_->fail(c10::str("the ranks made different calls: ", team.describeRank(peer), " sent ", header.count, " of ",
                        type, ", and ", team.describeRank(team.rank()), " receives ", receive.data.numel(), " of ",
                        receive.data.scalar_type()),
               ErrorCode::InvalidUsage);
  team.check();
}

void CpuMessages::failReceives(const std::exception_ptr& error) {
  std::unique_lock lock(mutex_);
  if (!failure_) failure_ = error;
  const std::exception_ptr first = failure_;
  const std::list<ReceivePointer> open = std::exchange(posted_, {});
  const std::string unmatched = unexpected_.empty() ? ""
                                                    : c10::str(", and a message with tag ",
                                                               unexpected_.front().header.tag, " has found no receive");
  changed_.notify_all();
  lock.unlock();
  for (const ReceivePointer& receive : open) {
    receive->completeAfter([&] {
      try {
        std::rethrow_exception(first);
      } catch (const Error& fault) {
        // The team knows only of the header that was awaited.
        throw Error(c10::str(fault.what(), ". The receive was for ", receive->data.numel(), " of ",
                             receive->data.scalar_type(), " with tag ", receive->tag, unmatched),
                    fault.getErrorCode());
      }
    });
  }
}

bool CpuMessages::isSending() {
  const std::scoped_lock lock(mutex_);
  return !std::ranges::all_of(senders_, [](const auto& each) { return each.second.isIdle(); });
}

bool CpuMessages::isReceiving() {
  const std::scoped_lock lock(mutex_);
  return !posted_.empty() || !reader_.isIdle();
}

void CpuMessages::close() {
  std::unique_lock lock(mutex_);
  std::vector<TaskQueue*> senders;
  senders.reserve(senders_.size());
  for (auto& [peer, sender] : senders_) senders.push_back(&sender);
  lock.unlock();
  for (TaskQueue* sender : senders) sender->close();
  failReceives(
      std::make_exception_ptr(Error("the process group was destroyed before the message came", ErrorCode::Aborted)));

  lock.lock();
  const std::shared_ptr<TcpBootstrap> bootstrap = std::move(listeningOn_);
  lock.unlock();
  try {
    if (bootstrap) bootstrap->send(nullptr, 0, teams_->rank(), kAnnouncementTag);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a fault ends the listener's wait too
  }
  listener_.close();
  watcher_.close();
  reader_.close();
}

}  // namespace weft::pytorch
