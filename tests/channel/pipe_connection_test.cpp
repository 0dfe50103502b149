#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "core/connection_state.hpp"
#include "transport/pipe_stripe.hpp"

namespace weft::test {
namespace {

int countStreamThreads() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name.starts_with("weft-stream")) ++count;
  }
  return count;
}

TEST(PipeConnections, ShakeHandsWithoutAStreamThread) {
  using detail::Flow;
  const int before = countStreamThreads();
  const std::shared_ptr<Context> context = Context::create();
  const auto open = [] { return makeEndpoint({Transport::Ethernet, DeviceType::CPU}, detail::Reach::ThisHost); };
  const std::array endpoints{open(), open()};
  const std::array<detail::Bytes, 2> messages{{{'a'}, {'b', 'c'}}};

  std::array<std::shared_ptr<detail::ConnectionState>, 2> connections;
  std::array<std::unique_ptr<detail::PipeHandshake>, 2> handshakes;
  for (const size_t end : {0, 1}) {
    const detail::FaultDomain::Options options{"this end", std::chrono::seconds(10), {}};
    const detail::ConnectionRole role{
        .domain = std::make_shared<detail::FaultDomain>(options), .peerName = "the peer", .isOnlyForPipes = true};
    connections[end] = std::make_shared<detail::ConnectionState>(context, endpoints[end], endpoints[1 - end], role);
    EXPECT_FALSE(connections[end]->carrier().hasRdma());
    handshakes[end] = connections[end]->carrier().startHandshake(0, /*dials=*/end == 0, messages[end]);
  }

  ASSERT_TRUE(detail::Deadline(std::chrono::seconds(10)).poll([&] {
    const Flow dialling = handshakes[0]->advance();
    return handshakes[1]->advance() == Flow::Moved && dialling == Flow::Moved;
  }));
  for (const size_t end : {0, 1}) EXPECT_TRUE(std::ranges::equal(handshakes[end]->answer(), messages[1 - end]));
  EXPECT_LE(countStreamThreads(), before);
}

}  // namespace
}  // namespace weft::test
