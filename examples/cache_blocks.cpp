// Clients come and go, and each fetches scattered blocks from a server's cache with one request. Both sides use a bare
// Context. The bootstrap only stands in for whatever carries bytes between them, such as an RPC.

#include <algorithm>

#include "two_ranks.hpp"

constexpr uint64_t kBlockBytes = 4096;
constexpr uint64_t kBlocks = 1000;
const weft::EndpointConfig kConfig(weft::Transport::Ethernet, weft::DeviceType::CPU);

std::vector<char> receive(weft::Bootstrap& rpc) {
  std::vector<char> message;
  rpc.recv(message, 1 - rpc.getRank(), 0);
  return message;
}

void serve(weft::Bootstrap& rpc) {
  std::vector<char> cache(kBlocks * kBlockBytes);
  for (uint64_t block = 0; block < kBlocks; ++block) std::fill_n(&cache[block * kBlockBytes], kBlockBytes, block % 100);
  const auto context = weft::Context::create();
  const weft::RegisteredMemory memory = context->registerMemory(cache.data(), cache.size(), kConfig.transport);
  for (int client = 0; client < 2; ++client) {
    const weft::Endpoint own = context->createEndpoint(kConfig);
    const weft::Connection connection = context->connect(own, weft::Endpoint::deserialize(receive(rpc)));
    rpc.send(own.serialize(), 1, 0);
    rpc.send(memory.serialize(), 1, 0);
    receive(rpc);  // The client is done. Weft's own thread has answered its reads meanwhile.
  }
}

void fetch(weft::Bootstrap& rpc, const std::vector<uint64_t>& wanted) {
  const auto context = weft::Context::create();
  const weft::Endpoint own = context->createEndpoint(kConfig);
  rpc.send(own.serialize(), 0, 0);
  const weft::Connection connection = context->connect(own, weft::Endpoint::deserialize(receive(rpc)));
  const weft::RegisteredMemory cache = weft::RegisteredMemory::deserialize(receive(rpc));

  std::vector<char> blocks(wanted.size() * kBlockBytes);
  const weft::RegisteredMemory local = context->registerMemory(blocks.data(), blocks.size(), kConfig.transport);
  std::vector<weft::Segment> segments(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) segments[i] = {i * kBlockBytes, wanted[i] * kBlockBytes, kBlockBytes};
  const weft::Request request = connection.read(local, cache, segments);
  request.wait();  // Or poll() it, between other work.

  std::printf("fetched %zu blocks, from %d to %d\n", wanted.size(), blocks.front(), blocks.back());
  rpc.send(std::vector<char>(), 0, 0);
}

int main() {
  return runTwoRanks([](weft::Communicator& communicator, int rank) {
    if (rank == 0) return serve(*communicator.bootstrap());
    fetch(*communicator.bootstrap(), {917, 3, 442});
    fetch(*communicator.bootstrap(), {5, 999});
  });
}
