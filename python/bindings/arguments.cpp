#include "arguments.hpp"

#include <charconv>
#include <cmath>
#include <cstring>
#include <span>
#include <sstream>

namespace weft::python {

namespace {

// In the order of the enumerators.
constexpr std::array kOpNames{"sum", "product", "min", "max", "average", "and", "or", "xor"};
constexpr std::array kTransportNames{"unknown", "cuda_ipc", "ib0", "ib1",      "ib2",           "ib3", "ib4",
                                     "ib5",     "ib6",      "ib7", "ethernet", "shared_memory", "auto"};
static_assert(kTransportNames.size() == static_cast<size_t>(Transport::NumTransports));

[[noreturn]] void rejectChoice(const char* what, nb::handle given, std::span<const char* const> choices) {
  std::string list;
  for (const char* choice : choices) list += std::string(list.empty() ? "'" : ", '") + choice + "'";
  reject(std::string(what) + " must be one of " + list + ", not " + nb::repr(given).c_str());
}

}  // namespace

Device deviceOf(DeviceArgument name) {
  const nb::str printed(name);  // Also that of a torch.device.
  const std::string_view text(printed.c_str());
  if (text == "cpu") return DeviceType::CPU;
  const size_t colon = std::min(text.find(':'), text.size());
  if (text.substr(0, colon) == "gpu" || text.substr(0, colon) == "cuda") {
    if (colon == text.size()) return DeviceType::GPU;
    int id = -1;
    const char* end = std::to_address(text.end());
    if (std::from_chars(&text[colon] + 1, end, id).ptr == end && id >= 0) return {DeviceType::GPU, id};
  }
  rejectChoice("a device", name, std::array{"cpu", "gpu", "gpu:N"});
}

std::string nameOf(const Device& device) {
  return device.type == DeviceType::GPU ? "gpu:" + std::to_string(device.id) : "cpu";
}

ReduceOp opOf(OpArgument name) {
  for (size_t index = 0; index < kOpNames.size() && nb::isinstance<nb::str>(name); ++index) {
    if (PyUnicode_CompareWithASCIIString(name.ptr(), kOpNames[index]) == 0) return static_cast<ReduceOp>(index);
  }
  rejectChoice("op", name, kOpNames);
}

Transport transportOf(const std::string& name) {
  for (size_t index = 1; index < kTransportNames.size(); ++index) {
    if (name == kTransportNames[index]) return static_cast<Transport>(index);
  }
  rejectChoice("a transport", nb::cast(name), std::span(kTransportNames).subspan(1));
}

TransportFlags transportsOf(const std::string& names) {
  TransportFlags flags;
  std::istringstream list(names + ",");
  for (std::string name; std::getline(list >> std::ws, name, ',');) flags |= transportOf(name);
  return flags;
}

std::string nameOf(Transport transport) { return kTransportNames.at(static_cast<size_t>(transport)); }

int64_t ticksOf(Seconds timeout, double ticksPerSecond, int64_t otherwise) {
  constexpr double kLongest = 1e9;
  if (!timeout) return otherwise;
  if (!(*timeout > 0)) reject("a timeout must be a positive number of seconds, or None");
  return std::llround(std::ceil(std::min(*timeout, kLongest) * ticksPerSecond));
}

UniqueId uniqueIdOf(const nb::bytes& id) {
  UniqueId copy;
  if (id.size() != copy.size()) {
    reject("an id has " + std::to_string(copy.size()) + " bytes, and this one has " + std::to_string(id.size()));
  }
  std::memcpy(copy.data(), id.data(), copy.size());
  return copy;
}

}  // namespace weft::python
