#pragma once

// Python's spellings of Weft's small types.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <weft/core.hpp>
#include <weft/team.hpp>

namespace weft::python {

namespace nb = nanobind;
using namespace nb::literals;

/// Any object, so that Weft and not nanobind says what is wrong with it. The stubs call it `kName`.
template <const auto& kName>
class Named : public nb::handle {
 public:
  static constexpr auto Name = kName;  // NOLINT(readability-identifier-naming): nanobind's

  using nb::handle::handle;
  Named(nb::handle object) : nb::handle(object) {}
};

inline constexpr auto kArrayName = nb::detail::const_name("weft._types.Array");
inline constexpr auto kDeviceName = nb::detail::const_name("weft._types.Device");
inline constexpr auto kOpName = nb::detail::const_name("weft._types.ReduceOp");
inline constexpr auto kStreamName = nb::detail::const_name("weft._types.Stream");
inline constexpr auto kRankName = nb::detail::const_name("int");
inline constexpr auto kRangesName = nb::detail::const_name("collections.abc.Sequence[tuple[int, int]]");
using ArrayArgument = Named<kArrayName>;
using DeviceArgument = Named<kDeviceName>;
using OpArgument = Named<kOpName>;
using StreamArgument = Named<kStreamName>;
using RankArgument = Named<kRankName>;
using RangesArgument = Named<kRangesName>;

using Seconds = std::optional<double>;

[[noreturn]] inline void reject(const std::string& message) { throw Error(message, ErrorCode::InvalidUsage); }

Device deviceOf(DeviceArgument name);
std::string nameOf(const Device& device);
ReduceOp opOf(OpArgument name);
/// One name, or several with commas between them.
TransportFlags transportsOf(const std::string& names);
Transport transportOf(const std::string& name);
std::string nameOf(Transport transport);
/// Rounded up, and `otherwise` for none.
int64_t ticksOf(Seconds timeout, double ticksPerSecond, int64_t otherwise);
UniqueId uniqueIdOf(const nb::bytes& id);

inline std::vector<char> charsOf(const nb::bytes& data) { return {data.c_str(), data.c_str() + data.size()}; }

template <class Container>
nb::bytes bytesOf(const Container& data) {
  return nb::bytes(data.data(), data.size());
}

}  // namespace weft::python
