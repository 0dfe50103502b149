#include "transport/ib/verbs/options.hpp"

#include <weft/device/nic_queue.hpp>

#include "base/settings.hpp"
#include "transport/ib/verbs/address.hpp"

namespace weft::detail::ib {

namespace {

IbConfig completed(IbConfig config) {
  const auto requireFrom = [](int lowest, int value, const char* field) {
    if (value < lowest) throwInvalid("EndpointConfig::Ib::{} must be at least {}, not {}", field, lowest, value);
  };
  requireFrom(-1, config.deviceIndex, "deviceIndex");
  requireFrom(-1, config.port, "port");
  requireFrom(-1, config.gidIndex, "gidIndex");
  requireFrom(1, config.maxCqSize, "maxCqSize");
  requireFrom(1, config.maxCqPollNum, "maxCqPollNum");
  requireFrom(1, config.maxSendWr, "maxSendWr");
  requireFrom(1, config.maxRecvWr, "maxRecvWr");
  requireFrom(1, config.maxWrPerSend, "maxWrPerSend");
  if (config.mode < Mode::Default || config.mode > Mode::Device) throwInvalid("EndpointConfig::Ib::mode is no mode");

  if (config.gidIndex < 0) config.gidIndex = settings::kIbGidIndex.integerIn(-1, UINT8_MAX).value_or(-1);
  if (config.mode == Mode::Default) config.mode = static_cast<Mode>(settings::kVerbsMode.choice());
  return config;
}

uint32_t queueDepth() {
  constexpr uint32_t kMostDepth = 16384;  // The NIC counts a queue's blocks in 16 bits.
  const uint32_t depth = *settings::kIbQueueDepth.integerIn(NicQueue::kLeastDepth, kMostDepth);
  if (!std::has_single_bit(depth)) settings::kIbQueueDepth.reject("a power of two");
  return depth;
}

}  // namespace

Options::Options(const IbConfig& given)
    : config(completed(given)),
      stripes(*settings::kIbStripes.integerIn(1, kMaxRails)),
      serviceLevel(*settings::kIbServiceLevel.integerIn(0, 15)),
      trafficClass(*settings::kIbTrafficClass.integerIn(0, UINT8_MAX)),
      timeout(*settings::kIbTimeout.integerIn(1, 31)),
      retries(*settings::kIbRetries.integerIn(0, 7)),
      pkeyIndex(*settings::kIbPkeyIndex.integerIn(0, UINT16_MAX)),
      isGidOnlyForRoce(given.gidIndex < 0 && settings::kIbGidIndex.variable().starts_with("NCCL_")),
      gpuDirect(static_cast<GpuDirect>(settings::kIbGpuDirect.choice())),
      mayUseGdrCopy(!settings::kDisableGdrCopy.flag()),
      isDynamic(settings::kIbConnection.choice() == 1),
      depth(queueDepth()),
      sendsFromGpu(settings::kIbSendQueue.choice() == 0),
      completesOnGpu(settings::kIbCompletionQueue.choice() == 0),
      mapsDoorbell(settings::kIbDoorbell.choice() == 0) {}

}  // namespace weft::detail::ib
