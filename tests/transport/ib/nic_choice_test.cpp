// Which NIC a GPU gets in a PCI tree, and what `weft doctor` is told about that.

#include "transport/ib/loop.hpp"
#include "transport/ib/nic_report.hpp"
#include "transport/ib/pci_tree.hpp"

namespace weft::test {
namespace {

using detail::ib::NicUser;
using NicIndices = std::vector<int>;

NicIndices indicesOf(const std::vector<detail::ib::Port>& ports) {
  NicIndices indices;
  for (const detail::ib::Port& port : ports) indices.push_back(port.address.index);
  return indices;
}

std::vector<detail::ib::Port> portsFor(const NicUser& user) { return rankPorts(user, detail::ib::Options({})); }

TEST(ModelNicChoice, FollowsPciBridgesThenNumaNodesUnlessTheNearNicIsMuchSlower) {
  PciTree tree;
  const NicUser gpu{tree.addGpu("pci0:a/root/switch/port0/gpu", 1)};
  tree.addNic("pci0:c/root/far", 0);
  tree.addNic("pci0:a/root/switch/port1/near", 1);
  tree.addNic("pci0:b/root/sameNode", 1);
  tree.addNic("pci0:a/other/sameBridge", 1);
  for (const auto& [speeds, expected] : {std::pair("400:400:400:400", NicIndices{1, 3, 2, 0}),
                                         {"400:200:400:400", {1, 3, 2, 0}},
                                         {"400:25:400:100", {2, 0, 3, 1}}}) {
    runWithNics(Rdma::Host, tree.model() + ",speeds=" + speeds,
                [&] { EXPECT_EQ(indicesOf(portsFor(gpu)), expected) << speeds; });
  }
}

// No CUDA ordinal has a say, so this holds with one visible GPU in each process.
TEST(ModelNicChoice, GivesEachGpuACardOfItsOwnWithBothPorts) {
  PciTree tree;
  std::vector<NicUser> gpus;
  for (int card = 0; card < 4; ++card) {
    const std::string above = detail::text("pci0:{}/root/switch", card / 2);
    gpus.push_back({tree.addGpu(detail::text("{0}/gpuPort{1}/gpu{1}", above, card))});
    for (const int port : {0, 1}) tree.addNic(detail::text("{0}/nicPort{1}/nic{1}.{2}", above, card, port));
  }
  runWithNics(Rdma::Host, tree.model(), [&] {
    for (int card = 0; card < 4; ++card) {
      const std::vector<detail::ib::Port> ranked = portsFor(gpus[card]);
      EXPECT_EQ(indicesOf(withStripes(ranked.front(), ranked)), (NicIndices{2 * card, 2 * card + 1}));
    }
  });
}

TEST(ModelNicChoice, ExplainsItselfAndSaysWhatWouldBeFaster) {
  PciTree tree;
  const NicUser gpu{tree.addGpu("pci0:a/root/switch/port0/gpu")};
  tree.addNic("pci0:a/root/switch/port1/slow");
  tree.addNic("pci0:b/root/far");
  tree.addNic("pci0:a/root/switch/port2/best");
  runWithNics(Rdma::Host, tree.model() + ",speeds=25:400:400", [&] {
    setenv("WEFT_IB_DISABLE", "off", 1);
    const auto explain = [&](bool reaches = true) {
      return explainNicChoice(gpu, [=](const auto&) { return reaches; });
    };
    std::vector<detail::NicReport> nics = explain();
    ASSERT_EQ(nics.size(), 3U);
    EXPECT_EQ(std::tuple(nics[0].name, nics[0].gigabits, nics[0].linkLayer, nics[0].distance),
              std::tuple("mlx5_2", 400, "InfiniBand", detail::PeerLevel::OneSwitch));
    EXPECT_TRUE(nics[0].isChosen && nics[0].usesGpuDirect && nics[0].advice.empty() && !nics[1].isChosen);
    EXPECT_EQ(nics[1].why, "It is further from the GPU than mlx5_2.");
    EXPECT_EQ(nics[2].why, "It is slower than mlx5_2.");
    EXPECT_TRUE(!explain(false)[0].usesGpuDirect && explain(false)[0].advice.find("dma-buf") != std::string::npos);

    setenv("NCCL_IB_HCA", "^mlx5_2", 1);
    nics = explain();
    EXPECT_TRUE(nics[0].name == "mlx5_1" && nics[0].isChosen && !nics[0].usesGpuDirect);
    EXPECT_TRUE(nics[0].advice.ends_with("WEFT_IB_GPU_DIRECT_LEVEL=SYS.")) << nics[0].advice;
    EXPECT_EQ(nics[2].why, "NCCL_IB_HCA leaves it out.");
    EXPECT_EQ(nics[2].advice, "It would be faster than mlx5_1. To use it, change NCCL_IB_HCA.");
    setenv("NCCL_NET_GDR_LEVEL", "PHB", 1);
    EXPECT_TRUE(explain()[0].usesGpuDirect);

    model::setLink(1, false);
    EXPECT_TRUE(explain()[1].why.starts_with("It cannot be used: mlx5_1 port 1 is down"));
  });
}

}  // namespace
}  // namespace weft::test
