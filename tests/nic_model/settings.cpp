#include "settings.hpp"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "bug.hpp"

namespace nic_model {
namespace {

bool applySetting(Settings& settings, std::string_view key, std::string_view value) {
  const auto number = [&](std::string_view name, uint64_t& field) {
    if (key != name) return false;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), field);
    return error == std::errc() && end == value.data() + value.size();
  };
  const auto choice = [&](std::string_view name, bool& field, std::string_view no = "0", std::string_view yes = "1") {
    if (key != name) return false;
    field = value == yes;
    return field || value == no;
  };
  const auto list = [&](std::string_view name, std::vector<uint64_t>& field, int base) {
    if (key != name) return false;
    field.clear();
    for (const char *at = value.data(), *end = at + value.size();; ++at) {
      const auto [stop, error] = std::from_chars(at, end, field.emplace_back(), base);
      at = stop;
      if (error != std::errc() || at == end || *at != ':') return error == std::errc() && at == end;
    }
  };
  if (key == "sysfs") {
    settings.sysfs = value;
    return true;
  }
  return number("seed", settings.seed) || number("nics", settings.nics) || number("ports", settings.ports) ||
         number("down", settings.portsDown) || number("max_message", settings.maxMessage) ||
         number("max_inline", settings.maxInline) || number("memlock", settings.memlock) ||
         number("unpinnable", settings.unpinnable) || number("retry_ms", settings.retryMilliseconds) ||
         choice("link", settings.roce, "ib", "roce") ||
         choice("gids", settings.onlyLinkLocalGids, "all", "link-local") || choice("mlx5", settings.mlx5) ||
         choice("dc", settings.dc) || choice("atomics", settings.atomics) || choice("dmabuf", settings.dmabuf) ||
         choice("peermem", settings.peerMemory) || choice("junk", settings.junk) || choice("odp", settings.onDemand) ||
         number("roce_nics", settings.roceNics) || number("rails", settings.rails) ||
         list("speeds", settings.speeds, 10) || list("pkeys", settings.pkeys, 16);
}

}  // namespace

Settings readSettings() {
  Settings settings;
  const char* text = std::getenv("NIC_MODEL");
  for (std::string_view rest = text ? text : ""; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), item.size() + 1));
    if (item.empty()) continue;
    const size_t equals = item.find('=');
    if (equals == std::string_view::npos || !applySetting(settings, item.substr(0, equals), item.substr(equals + 1)))
      bug("NIC_MODEL has an unknown key or a bad value in '%s'", std::string(item).c_str());
  }
  if (settings.ports == 0 || settings.nics * settings.ports > kMaxPorts)
    bug("NIC_MODEL needs a port on each NIC, and at most %u in all", kMaxPorts);
  if (settings.maxMessage > 1U << 31) bug("NIC_MODEL's max_message is above 2^31");
  if (settings.rails == 0) bug("NIC_MODEL needs a rail");
  settings.speeds.resize(settings.nics, 200);
  settings.pkeys.resize(kPkeyTableLength);
  return settings;
}

}  // namespace nic_model
