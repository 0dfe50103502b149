// A library that registers an all-reduce as it loads.

#include <weft/algorithm.hpp>

namespace {

constexpr weft::Workspace kInputs{"inputs", 4 << 20};

struct Kernel {
  uint32_t bytes;

  WEFT_DEVICE_INLINE void operator()(weft::DeviceTeam& team) const {
    weft::DeviceTeam::copy(team.workspace(team.rank()), team.input(), bytes);
    if (team.barrier()) team.reduce(team.output(), team.size(), [&](int rank) { return team.workspace(rank); }, bytes);
  }
};

struct Plain : weft::Algorithm {
  Plain() : Algorithm({"plain", {weft::Collective::AllReduce}}) {}

  Support supports(const weft::TeamShape& /*shape*/, const weft::CheckedCall& call) const override {
    return call.bytes <= kInputs.bytes ? Support::OnRequest : Support::None;
  }
  std::vector<weft::Workspace> workspaces(bool /*onGpu*/) const override { return {kInputs}; }
  void launch(weft::Launcher& launcher, const weft::CheckedCall& call) override {
    launcher.launch(call, Kernel{static_cast<uint32_t>(call.bytes)}, 1, kInputs);
  }
};

__attribute__((constructor)) void registerPlain() { weft::registerAlgorithm<Plain>(); }

}  // namespace
