// Two ranks connect, write a greeting into each other's memory, and signal that it is there.

#include <array>
#include <weft/semaphore.hpp>

#include "two_ranks.hpp"

void greet(weft::Communicator& communicator, int rank) {
  const int peer = 1 - rank;
  constexpr auto kTransport = weft::Transport::Auto;
  std::array<char, 32> outbox{};
  std::array<char, 32> inbox{};
  std::snprintf(outbox.data(), outbox.size(), "hello from rank %d", rank);

  // Set-up calls return at once. Reading their futures waits for the peer.
  const weft::Connection connection = communicator.connect({kTransport, weft::DeviceType::CPU}, peer).get();
  const weft::RegisteredMemory source = communicator.registerMemory(outbox.data(), outbox.size(), kTransport);
  const weft::RegisteredMemory exposed = communicator.registerMemory(inbox.data(), inbox.size(), kTransport);
  communicator.sendMemory(exposed, peer);
  const weft::RegisteredMemory peerInbox = communicator.recvMemory(peer).get();
  const weft::Host2HostSemaphore semaphore(communicator, connection);

  connection.write(peerInbox, 0, source, 0, outbox.size());
  semaphore.signal();  // The peer sees it after the write.
  semaphore.wait();
  connection.flush();  // Now the outbox may change, or go.

  std::printf("rank %d received \"%s\"\n", rank, inbox.data());
}

int main() { return runTwoRanks(greet); }
