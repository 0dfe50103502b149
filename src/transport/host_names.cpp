#include "transport/host_names.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <weft/utils.hpp>

#include "base/errors.hpp"
#include "base/settings.hpp"

namespace weft {

using detail::throwInvalid;

namespace {

std::vector<std::string> parseNames(const std::string& list) {
  std::vector<std::string> names;
  std::istringstream words(list + ",");
  for (std::string word; std::getline(words, word, ',');) {
    const std::string_view name = detail::trimmed(word);
    if (name.empty()) detail::settings::kHcaDevices.reject("a comma-separated list of NICs, such as mlx5_0,mlx5_1");
    names.emplace_back(name);
  }
  return names;
}

std::string describe(const std::vector<std::string>& names) {
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + detail::printable(name);
  if (!detail::settings::kHcaDevices.string().empty()) return "WEFT_HCA_DEVICES lists " + list;
  return "this host has " + (names.empty() ? "none" : list);
}

}  // namespace

std::vector<std::string> detail::ibDeviceNames(const std::string& folder) {
  if (const std::string list = settings::kHcaDevices.string(); !list.empty()) return parseNames(list);
  std::vector<std::string> names;
  std::error_code missing;  // A host without the driver has no such folder.
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing))
    names.push_back(entry.path().filename());
  // By number, so that mlx5_2 comes before mlx5_10.
  std::ranges::sort(names, [](const auto& a, const auto& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return names;
}

std::string getHostName(int maxlen, char delim) {
  if (maxlen < 1) throwInvalid("a host's name needs room for at least 1 byte, not {}", maxlen);
  std::array<char, 256> whole{};
  detail::checkSystem(gethostname(whole.data(), whole.size() - 1), "read this host's name");
  const std::string name = whole.data();
  return name.substr(0, std::min<size_t>(name.find(delim), maxlen - 1));
}

int getIBDeviceCount() { return static_cast<int>(detail::ibDeviceNames().size()); }

std::string getIBDeviceName(Transport transport) {
  if (transport < Transport::IB0 || transport > Transport::IB7) {
    throwInvalid("{} is not an InfiniBand transport", detail::printed(transport));
  }
  const size_t index = static_cast<int>(transport) - static_cast<int>(Transport::IB0);
  const std::vector<std::string> names = detail::ibDeviceNames();
  if (index >= names.size()) throwInvalid("there is no InfiniBand NIC for IB{}: {}", index, describe(names));
  return names[index];
}

Transport getIBTransportByDeviceName(const std::string& name) {
  const std::vector<std::string> names = detail::ibDeviceNames();
  const size_t index = std::ranges::find(names, name) - names.begin();
  if (index == names.size()) {
    throwInvalid("there is no InfiniBand NIC \"{}\": {}", detail::printable(name), describe(names));
  }
  if (index >= AllIBTransports.count()) {
    throwInvalid("{} is NIC {}, but the transports end at IB7; list it earlier in WEFT_HCA_DEVICES",
                 detail::printable(name), index);
  }
  return static_cast<Transport>(static_cast<size_t>(Transport::IB0) + index);
}

}  // namespace weft
