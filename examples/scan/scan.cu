// A collective of a program's own: rank r gets the reduction of the inputs of ranks 0 to r.
//   weft run -n 4 -- scan

#include <cstdio>
#include <vector>
#include <weft/algorithm.hpp>
#include <weft/team.hpp>

constexpr uint32_t kBlocks = 16;
constexpr uint32_t kTileBytes = 64 << 10;
constexpr weft::Workspace kTiles{"scan", size_t{kBlocks} * kTileBytes};

const weft::Collective kScan = weft::registerCollective({"scan", weft::Parts::One, weft::Parts::One, true});

struct ScanKernel {
  uint64_t bytes;

  WEFT_DEVICE_INLINE void operator()(weft::DeviceTeam& team) const {
    const auto tileOf = [&](int rank) { return team.workspace(rank) + team.block() * kTileBytes; };
    for (uint64_t at = team.block() * kTileBytes; at < bytes; at += team.blocks() * kTileBytes) {
      const uint32_t length = bytes - at < kTileBytes ? bytes - at : kTileBytes;
      team.copy(tileOf(team.rank()), team.input() + at, length);
      if (!team.barrier()) return;  // All tiles have been written.
      team.reduce(team.output() + at, team.rank() + 1, tileOf, length);
      if (!team.barrier()) return;  // All tiles have been read.
    }
  }
};

class Scan : public weft::Algorithm {
 public:
  Scan() : Algorithm({"tiled-scan", {kScan}}) {}

  std::vector<weft::Workspace> workspaces(bool /*onGpu*/) const override { return {kTiles}; }
  void launch(weft::Launcher& launcher, const weft::CheckedCall& call) override {
    launcher.launch(call, ScanKernel{call.bytes}, kBlocks, kTiles);
  }
};

int main() try {
  weft::registerAlgorithm<Scan>();
  weft::Team team =
      weft::Team::fromEnvironment({WEFT_COMPILES_KERNELS ? weft::DeviceType::GPU : weft::DeviceType::CPU});

  std::vector<float> values(1'000'000, static_cast<float>(team.rank() + 1));
  float* data = values.data();
#if defined(__CUDACC__)
  // A GPU can use the vector once it is pinned.
  if (team.device().type == weft::DeviceType::GPU) cudaHostRegister(data, values.size() * sizeof(float), 0);
#endif
  team.submit({{kScan, data, data, values.size(), weft::DataType::Float32}}).wait();

  std::printf("rank %d: the sum so far is %g\n", team.rank(), values.back());
  return 0;
} catch (const weft::BaseError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
