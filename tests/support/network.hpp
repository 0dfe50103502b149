#pragma once

// Network namespaces for tests, so that they may change interfaces and use addresses off loopback.

#include <sched.h>

#include <fstream>

#include "support/ranks.hpp"

namespace weft::test {

inline void shell(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are the tests' own
  ASSERT_EQ(std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()), 0) << command;
}

/// Without privileges, a user namespace grants what the test needs within its own networks.
inline bool enterNewNetwork() {
  const std::string owner = "0 " + std::to_string(getuid()) + " 1";
  if (unshare(CLONE_NEWNET) == 0) return true;
  return unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 && std::ofstream("/proc/self/uid_map") << owner << std::flush;
}

/// A host whose first interface has 10.9.0.1 and no carrier. The next two have 10.0.0.1 and 10.1.0.1, and work.
class InOwnNetwork : public testing::Test {
 protected:
  void SetUp() override {
    if (!succeedsAlone(enterNewNetwork)) GTEST_SKIP() << "skipped: this user may not make network namespaces";
  }

  static void run(const std::function<void()>& body) {
    runAlone([&] {
      ASSERT_TRUE(enterNewNetwork());
      unsetenv("WEFT_SOCKET_IFNAME");
      shell(
          "set -e; for name in eth0 eth1 eth2; do ip link add $name type veth peer name far-$name; ip link set $name "
          "up;"
          "done; ip link set far-eth1 up; ip link set far-eth2 up; ip link set lo up;"
          "ip address add 10.9.0.1/24 dev eth0; ip address add 10.0.0.1/24 dev eth1; ip address add 10.1.0.1/24 dev "
          "eth2");
      body();
    });
  }
};

}  // namespace weft::test
