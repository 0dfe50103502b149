#include "base/nccl_settings.hpp"

#include <cstdlib>

#include "base/text.hpp"

namespace weft::detail {

namespace {

std::string unchanged(const std::string& value) { return value; }

std::string asLogLevel(const std::string& value) {
  const std::string word = lowerCase(value);
  if (word == "version" || word == "warn" || word == "attn") return "warn";
  if (word == "info" || word == "abort") return "info";
  if (word == "trace") return "debug";
  return word == "none" ? word : "";
}

/// NCCL reads a number as C does, in any base, and stops at the first character that does not fit.
std::string asSwitch(const std::string& value) { return std::strtoll(value.c_str(), nullptr, 0) != 0 ? "on" : "off"; }

/// NCCL allows a port after an interface's name, and ignores it.
std::string withoutPorts(const std::string& list) {
  std::string names;
  bool inPort = false;
  for (const char character : list) {
    inPort = character == ':' || (inPort && character != ',');
    if (!inPort) names += character;
  }
  return names;
}

struct StandIn {
  const Setting* setting;
  std::string_view variable;
  std::string (*translate)(const std::string&);
};

constexpr std::array kStandIns{StandIn{&settings::kLogLevel, "NCCL_DEBUG", asLogLevel},
                               StandIn{&settings::kSocketInterface, "NCCL_SOCKET_IFNAME", withoutPorts},
                               StandIn{&settings::kHostId, "NCCL_HOSTID", unchanged},
                               StandIn{&settings::kIbDisable, "NCCL_IB_DISABLE", asSwitch}};

const StandIn* standInFor(const Setting& setting) {
  const auto* found = std::ranges::find(kStandIns, &setting, &StandIn::setting);
  return found != kStandIns.end() ? found : nullptr;
}

}  // namespace

std::string_view ncclVariableOf(const Setting& setting) {
  const StandIn* standIn = standInFor(setting);
  return standIn != nullptr ? standIn->variable : "";
}

std::string ncclValueOf(const Setting& setting) {
  const StandIn* standIn = standInFor(setting);
  return standIn != nullptr ? standIn->translate(environment(std::string(standIn->variable))) : "";
}

bool ncclAsksForVersion() {
  const std::string level = ncclValueOf(settings::kLogLevel);
  return !level.empty() && level != "none";
}

std::string ncclNicChoice() { return settings::kHcaDevices.string().empty() ? environment("NCCL_IB_HCA") : ""; }

}  // namespace weft::detail
