#pragma once

#include <weft/ib_config.hpp>

namespace weft::detail::ib {

using Mode = IbConfig::Mode;

/// In the order of `WEFT_IB_GPU_DIRECT`'s choices.
enum class GpuDirect { Auto, DmaBuf, PeerMemory, Off };

/// An endpoint's configuration and the settings, checked.
struct Options {
  explicit Options(const IbConfig& given);

  IbConfig config;  ///< Its mode is `Default` only if nobody has chosen one.
  int stripes;
  uint8_t serviceLevel;
  uint8_t trafficClass;
  uint8_t timeout;
  uint8_t retries;
  uint16_t pkeyIndex;
  /// NCCL's variable for the GID holds only on RoCE, so job scripts carry it to InfiniBand clusters too.
  bool isGidOnlyForRoce;
  GpuDirect gpuDirect;
  bool mayUseGdrCopy;

  // For the mode `Device`.
  bool isDynamic;
  uint32_t depth;
  bool sendsFromGpu;
  bool completesOnGpu;
  bool mapsDoorbell;
};

}  // namespace weft::detail::ib
