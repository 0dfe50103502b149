#include "frontends/nccl/config.hpp"

#include "frontends/nccl/errors.hpp"

namespace weft::nccl {

namespace {

void checkField(const char* name, int value, int least, int most = INT_MAX) {
  if (value == kUnset || (value >= least && value <= most)) return;
  if (most == INT_MAX) refuseArgument("`", name, "` must be at least ", least, ", not ", value);
  refuseArgument("`", name, "` must be from ", least, " to ", most, ", not ", value);
}

}  // namespace

void checkIgnoredFields(const Config& config) {
  checkField("cgaClusterSize", config.clusterSize, 0);
  checkField("splitShare", config.splitShare, 0, 1);
  checkField("collnetEnable", config.collnetEnable, 0, 1);
  checkField("CTAPolicy", config.blockPolicy, 0, 3);
  checkField("shrinkShare", config.shrinkShare, 0, 1);
  checkField("nvlsCTAs", config.nvlsBlocks, 1);
  checkField("nChannelsPerNetPeer", config.channelsPerNetPeer, 1);
  checkField("nvlinkCentricSched", config.nvlinkCentricSched, 0, 1);
  if (config.header.version < 23200) return;  // An older structure may end in padding where one of the next lies.
  checkField("graphUsageMode", config.graphUsageMode, 0, 2);
  checkField("numRmaCtx", config.rmaContexts, 0);
  checkField("maxP2pPeers", config.maxP2pPeers, 1);
  checkField("graphStreamOrdering", config.graphStreamOrdering, 0, 1);
  checkField("launchOrderImplicit", config.launchOrderImplicit, 0, 1);
  checkField("numRmaSig", config.rmaSignals, 0);
  checkField("rmaEagerInit", config.rmaEagerInit, 0, 1);
  checkField("hostCftMode", config.hostCftMode, 1, 3);
  if (config.nvlsHostMode != INT_MAX) checkField("nvlsHostMode", config.nvlsHostMode, 0, 3);
}

}  // namespace weft::nccl
