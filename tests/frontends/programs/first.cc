// The other half of current.cc.

#include <iostream>
#include <mscclpp.hpp>

void runFirstGeneration() {
  auto bootstrap = std::make_shared<mscclpp::Bootstrap>(0, 1);
  bootstrap->initialize(*mscclpp::getUniqueId());
  mscclpp::Communicator communicator(bootstrap);
  const mscclpp::Transport transport = mscclpp::Transport::CudaIpc;

  int words[] = {43, 0};
  const mscclpp::RegisteredMemory memory = communicator.registerMemory(words, sizeof words, transport);
  const auto connection = communicator.connectOnSetup(0, 0, transport);
  communicator.addSetup(std::make_shared<mscclpp::Setuppable>());
  communicator.sendMemoryOnSetup(memory, 0, 0);
  const auto remote = communicator.recvMemoryOnSetup(0, 0);
  communicator.setup();

  connection->write(remote.get(), sizeof(int), memory, 0, sizeof(int));
  connection->flush();
  std::cout << MSCCLPP_MAJOR << "." << MSCCLPP_MINOR << " (" << MSCCLPP_VERSION << ") received " << words[1] << "\n";
}
