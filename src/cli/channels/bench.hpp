#pragma once

#include <string>
#include <vector>

namespace weft::cli {

struct ChannelOptions {
  std::string device;     ///< "cpu" or "gpu"; empty takes the GPU if there is one.
  std::string transport;  ///< "ipc", "tcp" or "ib"; empty takes the first two.
  bool quick = false;
  bool json = false;
  bool isRank = false;  ///< This process was started by the benchmark.

  bool onGpu() const { return device == "gpu"; }
  bool overIb() const { return transport == "ib"; }
};

/// `weft bench channels`. `arguments` are the command's own, for the ranks that it starts.
int benchChannels(ChannelOptions options, const std::vector<std::string>& arguments);

}  // namespace weft::cli
