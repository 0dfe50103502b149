#pragma once

// Carries out a call of rocSHMEM's host on the heap's device.

#include <rocshmem/host_heap.hpp>

namespace weft::detail::rocshmem {

/// The others take one thread.
WEFT_DEVICE_INLINE bool takesBlock(HostCall::Kind kind) {
  using Kind = HostCall::Kind;
  return kind == Kind::Put || kind == Kind::PutWithSignal || kind == Kind::Get || kind == Kind::Broadcast ||
         kind == Kind::AllToAll || kind == Kind::Reduce;
}

WEFT_DEVICE_INLINE void executeTransfer(const JobView& job, const HostCall& call) {
  constexpr Callers kBlock = Callers::Block;
  const int rank = job.rankOf(call.team, call.pe);
  if (call.kind == HostCall::Kind::Get && call.waits) {
    job.heap.get<kBlock>(call.local, call.symmetric, call.count, rank, call.context);
  } else if (call.kind == HostCall::Kind::Get) {
    job.heap.startGet<kBlock>(call.local, call.symmetric, call.count, rank, call.context);
  } else if (call.waits) {
    job.heap.put<kBlock>(call.symmetric, call.local, call.count, rank, call.context);
  } else {
    job.heap.startPut<kBlock>(call.symmetric, call.local, call.count, rank, call.context);
  }
  if (call.kind == HostCall::Kind::PutWithSignal) {
    job.heap.signal<kBlock>(call.signal, call.value, static_cast<SignalOp>(call.op), rank, call.context);
  }
}

template <AtomicOp kOp, class Word>
WEFT_DEVICE_INLINE uint64_t executeUpdate(const JobView& job, const HostCall& call, int rank) {
  auto* word = static_cast<Word*>(call.symmetric);
  const auto value = static_cast<Word>(call.value);
  if (call.kind == HostCall::Kind::Update) return job.heap.update<kOp>(word, value, rank, call.context);
  return job.heap.fetchUpdate<kOp>(word, value, rank, call.context);
}

template <class Word>
WEFT_DEVICE_INLINE uint64_t executeOnWord(const JobView& job, const HostCall& call) {
  using Kind = HostCall::Kind;
  auto* word = static_cast<Word*>(call.symmetric);
  const auto value = static_cast<Word>(call.value);
  const int rank = job.rankOf(call.team, call.pe);
  if (call.kind == Kind::Store) return job.heap.store(word, value, rank, call.context);
  if constexpr (sizeof(Word) >= 4) {
    if (call.kind == Kind::AtomicLoad) return job.heap.atomicLoad(word, rank, call.context);
    if (call.kind == Kind::CompareSwap) {
      return job.heap.compareAndSwap(word, static_cast<Word>(call.expected), value, rank, call.context);
    }
    if (call.kind != Kind::Load) {
      const auto op = static_cast<AtomicOp>(call.op);
      if (op == AtomicOp::Add) return executeUpdate<AtomicOp::Add, Word>(job, call, rank);
      if (op == AtomicOp::And) return executeUpdate<AtomicOp::And, Word>(job, call, rank);
      if (op == AtomicOp::Or) return executeUpdate<AtomicOp::Or, Word>(job, call, rank);
      if (op == AtomicOp::Xor) return executeUpdate<AtomicOp::Xor, Word>(job, call, rank);
      return executeUpdate<AtomicOp::Set, Word>(job, call, rank);
    }
  }
  return job.heap.load(word, rank, call.context);
}

template <class T>
WEFT_DEVICE_OUTLINE uint64_t executeSearch(const JobView& job, const HostCall& call) {
  const Conditions<T> set{static_cast<const T*>(call.symmetric), call.count,
                          static_cast<Comparison>(call.op),      valueOf<T>(call.value),
                          static_cast<const T*>(call.local),     call.leftOut};
  const SymmetricHeapDeviceHandle& heap = job.heap;
  if (call.kind == HostCall::Kind::FindAll) return call.waits ? heap.waitForAll(set) : heap.testAll(set);
  if (call.kind == HostCall::Kind::FindAny) return call.waits ? heap.waitForAny(set) : heap.testAny(set);
  return call.waits ? heap.waitForSome(set, call.indices) : heap.testSome(set, call.indices);
}

template <class Signed>
WEFT_DEVICE_INLINE uint64_t executeIntegerSearch(const JobView& job, const HostCall& call) {
  return call.type.isSigned ? executeSearch<Signed>(job, call) : executeSearch<WordOf<Signed>>(job, call);
}

template <class T>
WEFT_DEVICE_INLINE uint64_t executeReduction(const JobView& job, const HostCall& call) {
  return job.team(call.team).allReduce<Callers::Block>(static_cast<T*>(call.symmetric),
                                                       static_cast<const T*>(call.local), call.count,
                                                       static_cast<ReduceOp>(call.op), call.context);
}

WEFT_DEVICE_INLINE uint64_t execute(const JobView& job, const HostCall& call) {
  using Kind = HostCall::Kind;
  const uint32_t bytes = call.type.bytes;
  auto* dst = static_cast<char*>(call.symmetric);
  const auto* src = static_cast<const char*>(call.local);
  switch (call.kind) {
    case Kind::Put:
    case Kind::PutWithSignal:
    case Kind::Get:
      executeTransfer(job, call);
      return 0;
    case Kind::Store:
    case Kind::Load:
    case Kind::Update:
    case Kind::FetchUpdate:
    case Kind::CompareSwap:
    case Kind::AtomicLoad:
      if (bytes <= 2) return bytes == 1 ? executeOnWord<uint8_t>(job, call) : executeOnWord<uint16_t>(job, call);
      return bytes == 4 ? executeOnWord<uint32_t>(job, call) : executeOnWord<uint64_t>(job, call);
    case Kind::FindAll:
    case Kind::FindAny:
    case Kind::FindSome:
      if (call.type.isFloat) return bytes == 4 ? executeSearch<float>(job, call) : executeSearch<double>(job, call);
      if (bytes == 1) return executeIntegerSearch<int8_t>(job, call);
      if (bytes == 2) return executeIntegerSearch<int16_t>(job, call);
      return bytes == 4 ? executeIntegerSearch<int32_t>(job, call) : executeIntegerSearch<int64_t>(job, call);
    case Kind::WaitForSignal:
      return job.heap.waitForSignal(static_cast<const uint64_t*>(call.symmetric), static_cast<Comparison>(call.op),
                                    call.value);
    case Kind::Fence:
      return job.heap.fence(call.context);
    case Kind::Quiet:
      return job.heap.quiet(call.context);
    case Kind::Sync:
      return job.heap.sync(call.context);
    case Kind::Barrier:
      return job.heap.barrier(call.context);
    case Kind::Broadcast:
      return job.team(call.team).broadcast<Callers::Block>(dst, src, call.count, call.pe, call.context);
    case Kind::AllToAll:
      return job.team(call.team).allToAll<Callers::Block>(dst, src, call.count, call.context);
    case Kind::Reduce:
      if (call.type.isFloat)
        return bytes == 4 ? executeReduction<float>(job, call) : executeReduction<double>(job, call);
      if (bytes == 2) return executeReduction<int16_t>(job, call);
      return bytes == 4 ? executeReduction<int32_t>(job, call) : executeReduction<int64_t>(job, call);
    case Kind::Pointer:
      return addressOf(job.pointerTo(call.symmetric, call.team, call.pe));
  }
  return 0;
}

/// A put or a get of no more than `bytes` of a transfer, from `offset` on.
WEFT_DEVICE_INLINE HostCall partOf(HostCall transfer, uint64_t offset, uint64_t bytes) {
  offset = smaller(offset, transfer.count);
  if (transfer.kind == HostCall::Kind::PutWithSignal) transfer.kind = HostCall::Kind::Put;
  transfer.symmetric = static_cast<char*>(transfer.symmetric) + offset;
  transfer.local = static_cast<char*>(transfer.local) + offset;
  transfer.count = smaller(bytes, transfer.count - offset);
  return transfer;
}

}  // namespace weft::detail::rocshmem
