// For a build without the verbs headers.

#include "base/settings.hpp"
#include "transport/rdma.hpp"

namespace weft::detail {

namespace {

class NoRdma final : public RdmaTransport {
 public:
  std::vector<std::string> nicNames() const override { return {}; }
  std::string describeNics() const override { return text("{}. The transports Ethernet and Auto need none", kProblem); }
  uint32_t nearestNic(Device /*device*/, const IbConfig& /*config*/) const override { refuse(); }
  std::vector<NicReport> explainNicChoice(Device /*device*/) const override { return {}; }
  std::vector<NicStatus> inspectNics(std::string& whyNone) const override {
    whyNone = kProblem;
    return {};
  }

  IbConfig::Mode modeOf(const IbConfig& config) const override {
    if (config.mode != IbConfig::Mode::Default) return config.mode;
    return static_cast<IbConfig::Mode>(settings::kVerbsMode.choice());
  }
  std::shared_ptr<RdmaEndpoint> openEndpoint(Transport /*transport*/, Device /*device*/,
                                             const IbConfig& /*config*/) const override {
    refuse();
  }

  /// A peer's build may have NICs. Their address is never used.
  void validate(const RdmaAddress& /*address*/) const override {}
  uint32_t nicOf(const RdmaAddress& /*address*/) const override { refuse(); }
  bool shareFabric(const RdmaAddress& /*one*/, const RdmaAddress& /*other*/) const override { return false; }

 private:
  static constexpr const char* kProblem = "this Weft was built without infiniband/mlx5dv.h (libibverbs-dev)";

  [[noreturn]] void refuse() const { throwInvalid("there is no InfiniBand NIC: {}", describeNics()); }
};

}  // namespace

const RdmaTransport& rdmaTransport() {
  static const auto& transport = *new NoRdma;
  return transport;
}

}  // namespace weft::detail
