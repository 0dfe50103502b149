#pragma once

namespace weft::detail {

/// `EndpointConfig::Ib`: the settings of an endpoint's InfiniBand queue pairs. Other transports ignore them.
struct IbConfig {
  enum class Mode {
    Default,       ///< That of `WEFT_IBV_MODE`, else `Host` where both NICs have atomics, else `HostNoAtomic`.
    Host,          ///< The host posts requests, and signals are RDMA atomics.
    HostNoAtomic,  ///< The same, but signals are writes with immediate, which a thread of the peer carries out.
    Device,        ///< Port channels and `NicContext`s post their own requests. The host's are as in `Host`.
  };

  static constexpr int DefaultPort = -1;
  static constexpr int DefaultGidIndex = -1;
  static constexpr int DefaultMaxCqSize = 1024;
  static constexpr int DefaultMaxCqPollNum = 1;
  static constexpr int DefaultMaxSendWr = 8192;
  static constexpr int DefaultMaxRecvWr = 16;
  static constexpr int DefaultMaxWrPerSend = 64;

  IbConfig(int deviceIndex = -1, int port = DefaultPort, int gidIndex = DefaultGidIndex,
           int maxCqSize = DefaultMaxCqSize, int maxCqPollNum = DefaultMaxCqPollNum, int maxSendWr = DefaultMaxSendWr,
           int maxRecvWr = DefaultMaxRecvWr, int maxWrPerSend = DefaultMaxWrPerSend, Mode mode = Mode::Default)
      : deviceIndex(deviceIndex),
        port(port),
        gidIndex(gidIndex),
        maxCqSize(maxCqSize),
        maxCqPollNum(maxCqPollNum),
        maxSendWr(maxSendWr),
        maxRecvWr(maxRecvWr),
        maxWrPerSend(maxWrPerSend),
        mode(mode) {}

  int deviceIndex;   ///< The NIC; -1 takes it from `Transport::IBn`, or for `Auto` by speed and distance.
  int port;          ///< -1 takes the first active port.
  int gidIndex;      ///< -1 leaves the choice to Weft.
  int maxCqSize;     ///< Depth of the send completion queue.
  int maxCqPollNum;  ///< Completions taken per poll.
  int maxSendWr;     ///< Outstanding send requests, if `maxCqSize` allows as many.
  int maxRecvWr;     ///< Posted receives, for `HostNoAtomic`.
  int maxWrPerSend;  ///< Requests chained in one post.
  Mode mode;
};

}  // namespace weft::detail
