#include "platform/cpu_limits.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "channel/pipe/stripe_threads.hpp"

namespace weft::test {
namespace {

using detail::CpuLimits;
using detail::StripeThreads;

CpuLimits onCores(size_t first, size_t count, uint64_t machine = 1) {
  CpuLimits limits;
  limits.machine = machine;
  for (size_t core = first; core < first + count; ++core) limits.allowed.set(core);
  return limits;
}

double shareOfFirst(const std::vector<CpuLimits>& all) { return detail::shareOfCores(all.front(), all); }

TEST(ShareOfCores, CountsOnlyTheRanksThatMayUseTheSameCores) {
  EXPECT_DOUBLE_EQ(shareOfFirst(std::vector(8, onCores(0, 16))), 2);
  EXPECT_DOUBLE_EQ(shareOfFirst({onCores(0, 8), onCores(8, 8)}), 8);
  EXPECT_DOUBLE_EQ(shareOfFirst({onCores(0, 8), onCores(4, 8)}), 6);
  EXPECT_DOUBLE_EQ(shareOfFirst({onCores(0, 8), onCores(0, 8, 2)}), 8);
}

TEST(ShareOfCores, DividesEachQuotaAmongTheRanksUnderIt) {
  std::vector all(4, onCores(0, 64));
  all[0].quotas = {{{.group = 1, .cores = 5}, {.group = 9, .cores = 12}}};
  EXPECT_DOUBLE_EQ(shareOfFirst(all), 5);
  for (size_t rank = 1; rank < all.size(); ++rank) all[rank].quotas[0] = {.group = 9, .cores = 12};
  EXPECT_DOUBLE_EQ(shareOfFirst(all), 3);
}

TEST(ShareOfCores, IsOfOneMachineWhateverHostTheRanksPretendToBeOn) {
  const CpuLimits own = CpuLimits::read();
  setenv("WEFT_HOSTID", "another", 1);
  const CpuLimits other = CpuLimits::read();
  unsetenv("WEFT_HOSTID");
  EXPECT_DOUBLE_EQ(shareOfFirst({own, other}), shareOfFirst({own}) / 2);
}

TEST(NetworkThreads, LeaveACoreForTheCaller) {
  EXPECT_EQ(StripeThreads::countFor(0.25), 1);
  EXPECT_EQ(StripeThreads::countFor(2.9), 1);
  EXPECT_EQ(StripeThreads::countFor(shareOfFirst(std::vector(6, onCores(0, 24)))), 3);
  EXPECT_EQ(StripeThreads::countFor(200), StripeThreads::kMost);
}

TEST(NetworkThreads, ShareTheStripesEvenlyAndGiveEachPeerItsOwnFirst) {
  for (uint32_t threads = 1; threads <= StripeThreads::kMost; ++threads) {
    for (uint32_t stripes = 1; stripes <= 8; ++stripes) {
      std::set<uint32_t> firsts;
      std::vector<int> loads(threads);
      for (uint32_t link = 0; link < threads; ++link) {
        const StripeThreads placed = StripeThreads::ofLink(link, stripes, threads);
        firsts.insert(placed.of(0));
        for (uint32_t stripe = 0; stripe < stripes; ++stripe) ++loads.at(placed.of(stripe));
        EXPECT_LE(std::ranges::max(loads) - std::ranges::min(loads), 1) << threads << " " << stripes;
      }
      EXPECT_EQ(firsts.size(), threads) << stripes;
    }
  }
}

class CpuQuotas : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& content) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << content;
  }
  std::vector<double> read() const {
    std::vector<double> cores;
    for (const detail::CpuQuota& quota : detail::readCpuQuotas(root_)) cores.push_back(quota.cores);
    return cores;
  }

 private:
  const std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("weft-test-cgroups-" + std::to_string(getpid()));
};

TEST_F(CpuQuotas, OfVersion2IncludeTheGroupsAbove) {
  EXPECT_TRUE(read().empty());
  write("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  write("proc/self/cgroup", "0::/job/step/task\n");
  write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/job/step/task/cpu.max", "400000 50000\n");
  write("sys/fs/cgroup/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(read(), (std::vector{2.5, 8.0}));
}

TEST_F(CpuQuotas, OfVersion1AreFoundWhereAContainerMountsItsOwnGroup) {
  write("proc/self/mountinfo",
        "31 24 0:27 /docker/a /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 24 0:28 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "33 24 0:28 /docker/b /other ro - cgroup cgroup rw,cpu,cpuacct\n");
  write("proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/a\n0::/\n");
  for (const std::string folder : {"sys/fs/cgroup/cpu,cpuacct", "other"}) {
    write(folder + "/cpu.cfs_quota_us", "300000\n");
    write(folder + "/cpu.cfs_period_us", "100000\n");
  }
  EXPECT_EQ(read(), std::vector{3.0});
  for (const char* none : {"-1\n", "", "junk"}) {
    write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", none);
    EXPECT_TRUE(read().empty()) << none;
  }
}

}  // namespace
}  // namespace weft::test
