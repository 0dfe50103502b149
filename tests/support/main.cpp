#include "support/ranks.hpp"

int main(int argc, char** argv) {
  setenv("WEFT_SOCKET_IFNAME", "=lo", 1);
  setenv("WEFT_TIMEOUT", "120", 0);
  setenv("WEFT_LOG_LEVEL", "none", 0);  // Many tests cause faults on purpose.
  setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  testing::InitGoogleTest(&argc, argv);
  if (argc > 1 && std::string(argv[1]) == "--require-gpu" && !weft::test::whyNoGpu().empty()) {
    std::cerr << "The GPU tests cannot run: " << weft::test::whyNoGpu() << "\n";
    return 1;
  }
  return RUN_ALL_TESTS();
}
