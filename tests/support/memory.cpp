#include "support/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <random>

namespace weft::test {

Block Block::plain(const Rank& rank, size_t bytes) {
  if (rank.stream != nullptr) return {rank, gpu::allocate(gpu::Allocator::Malloc, bytes), bytes};
  const auto owner = std::make_shared<Bytes>(bytes);
  return {rank, {owner, owner->data()}, bytes};
}

Block Block::buffer(const Rank& rank, size_t bytes) {
  const auto owner = std::make_shared<Buffer>(rank.device, bytes);
  return {rank, {owner, static_cast<char*>(owner->data())}, bytes};
}

Block Block::repeating(const Rank& rank, size_t bytes, size_t period) {
  const size_t total = bytes + period;
  auto* start = static_cast<char*>(mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  const int file = memfd_create("repeating", MFD_CLOEXEC);
  EXPECT_EQ(ftruncate(file, static_cast<off_t>(2 * period)), 0);
  for (size_t at = 0; at < total; at += period) {
    const auto offset = static_cast<off_t>(at < bytes ? 0 : period);
    EXPECT_EQ(mmap(start + at, period, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, offset), start + at);
  }
  close(file);
  return {rank, {start, [total](char* mapped) { munmap(mapped, total); }}, total};
}

Block Block::of(const Rank& rank, const TeamBuffer& buffer) {
  return {rank, {std::make_shared<TeamBuffer>(buffer), static_cast<char*>(buffer.data())}, buffer.size()};
}

Bytes Block::read(size_t offset, size_t bytes) const {
  Bytes result(bytes);
  copy(result.data(), data() + offset, bytes);
  return result;
}

void Block::copy(void* dst, const void* src, size_t bytes) const {
  if (bytes == 0) return;
  stream_ != nullptr ? gpu::copy(dst, src, bytes, stream_) : static_cast<void>(std::memcpy(dst, src, bytes));
}

Bytes noise(size_t bytes, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> words((bytes + 7) / 8);
  for (uint64_t& word : words) word = random();
  Bytes result = bytesOf(words);
  result.resize(bytes);
  return result;
}

Bytes patched(Bytes base, size_t offset, const Bytes& part) {
  std::copy(part.begin(), part.end(), base.data() + offset);
  return base;
}

Bytes slice(const Bytes& bytes, size_t offset, size_t size) {
  return {bytes.data() + offset, bytes.data() + offset + size};
}

testing::AssertionResult sameBytes(const Bytes& actual, const Bytes& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  return testing::AssertionFailure() << "byte " << got - actual.begin() << " of " << actual.size() << " is "
                                     << +static_cast<uint8_t>(*got) << ", not " << +static_cast<uint8_t>(*wanted);
}

Pair::Pair(const Rank& rank, Transport wanted, const EndpointConfig::Ib& ib)
    : peer(1 - rank.rank),
      transport(wanted == Transport::IB0       ? nicOfRank(rank.rank)
                : wanted != Transport::Unknown ? wanted
                                               : Layout{rank.device.type, {}}.transport()),
      communicator(rank.bootstrap),
      connection(communicator.connect({transport, rank.device, -1, ib}, peer).get()) {}

std::pair<RegisteredMemory, RegisteredMemory> Pair::exchange(const Block& block) {
  const RegisteredMemory local = communicator.registerMemory(block.data(), block.size(), transport);
  communicator.sendMemory(local, peer);
  const RegisteredMemory remote = communicator.recvMemory(peer).get();
  communicator.bootstrap()->barrier();
  return {local, remote};
}

}  // namespace weft::test
