#pragma once

#include <optional>
#include <weft/endpoint.hpp>

#include "cli/bench/ranks.hpp"
#include "cli/channels/bench.hpp"

namespace weft::cli {

struct Figure {
  const char* name;  ///< For programs.
  std::string title;
  double value;
  const char* unit;
  const char* baselineName = nullptr;
  std::optional<double> baseline{};
};

/// Both ranks call it. Hands over each figure once both have found their data right, and throws if they have not.
void measureChannels(const ChannelOptions& options, Ranks& ranks, const Placement& placement,
                     const EndpointConfig& config, const std::function<void(const Figure&)>& report);

}  // namespace weft::cli
