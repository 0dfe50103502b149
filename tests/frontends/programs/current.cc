// With first.cc, a program that test_install.py builds as a user would. Its one rank writes to itself.

#include <iostream>
#include <mscclpp/core.hpp>
#include <mscclpp/semaphore.hpp>

void runFirstGeneration();

int main() {
  auto bootstrap = std::make_shared<mscclpp::TcpBootstrap>(0, 1);
  bootstrap->initialize(mscclpp::TcpBootstrap::createUniqueId());
  mscclpp::Communicator communicator(bootstrap);
  const mscclpp::Transport transport = mscclpp::Transport::Auto;
  const mscclpp::Connection connection = communicator.connect({transport, mscclpp::DeviceType::CPU}, 0).get();
  const mscclpp::Host2HostSemaphore semaphore(communicator, connection);

  int words[] = {42, 0};
  const mscclpp::RegisteredMemory memory = communicator.registerMemory(words, sizeof words, transport);
  connection.write(memory, sizeof(int), memory, 0, sizeof(int));
  semaphore.signal();
  semaphore.wait();
  std::cout << mscclpp::version() << " (" << MSCCLPP_VERSION << ") received " << words[1] << "\n";
  try {
    mscclpp::RegisteredMemory().size();
  } catch (const mscclpp::Error& error) {
    std::cout << mscclpp::Transport::CudaIpc << ": " << error.what() << "\n";
  }
  runFirstGeneration();
}
