#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <weft/export.hpp>

namespace weft {

enum class Transport {
  Unknown,
  CudaIpc,
  IB0,
  IB1,
  IB2,
  IB3,
  IB4,
  IB5,
  IB6,
  IB7,
  Ethernet,
  SharedMemory,
  Auto,  ///< The best transport that both ends have.
  NumTransports,
};

WEFT_API std::ostream& operator<<(std::ostream& out, Transport transport);

namespace detail {

/// A set of the enumerators before `Enum::NumTransports`.
template <class Enum>
class TransportSet {
 public:
  using Bitset = std::bitset<static_cast<size_t>(Enum::NumTransports)>;

  constexpr TransportSet() = default;
  constexpr TransportSet(Enum transport) : bits_((1U << static_cast<unsigned>(transport)) & kAll) {}

  constexpr bool has(Enum transport) const { return (*this & transport).any(); }
  constexpr bool none() const { return bits_ == 0; }
  constexpr bool any() const { return bits_ != 0; }
  constexpr bool all() const { return bits_ == kAll; }
  size_t count() const { return toBitset().count(); }
  constexpr Bitset toBitset() const { return {bits_}; }

  constexpr TransportSet operator|(TransportSet other) const { return fromBits(bits_ | other.bits_); }
  constexpr TransportSet operator&(TransportSet other) const { return fromBits(bits_ & other.bits_); }
  constexpr TransportSet operator^(TransportSet other) const { return fromBits(bits_ ^ other.bits_); }
  constexpr TransportSet operator~() const { return fromBits(bits_ ^ kAll); }
  constexpr TransportSet& operator|=(TransportSet other) { return *this = *this | other; }
  constexpr TransportSet& operator&=(TransportSet other) { return *this = *this & other; }
  constexpr TransportSet& operator^=(TransportSet other) { return *this = *this ^ other; }
  constexpr bool operator==(TransportSet other) const { return bits_ == other.bits_; }
  constexpr bool operator!=(TransportSet other) const { return bits_ != other.bits_; }

 private:
  static constexpr uint32_t kAll = (1U << static_cast<unsigned>(Enum::NumTransports)) - 1;

  static constexpr TransportSet fromBits(uint32_t bits) {
    TransportSet flags;
    flags.bits_ = bits;
    return flags;
  }

  uint32_t bits_ = 0;
};

}  // namespace detail

using TransportFlags = detail::TransportSet<Transport>;

constexpr TransportFlags operator|(Transport left, Transport right) { return TransportFlags(left) | right; }
constexpr TransportFlags operator&(Transport left, Transport right) { return TransportFlags(left) & right; }
constexpr TransportFlags operator^(Transport left, Transport right) { return TransportFlags(left) ^ right; }

inline constexpr TransportFlags NoTransports{};
inline constexpr TransportFlags AllIBTransports = Transport::IB0 | Transport::IB1 | Transport::IB2 | Transport::IB3 |
                                                  Transport::IB4 | Transport::IB5 | Transport::IB6 | Transport::IB7;
inline constexpr TransportFlags AllTransports =
    AllIBTransports | Transport::CudaIpc | Transport::Ethernet | Transport::SharedMemory;

}  // namespace weft

template <class Enum>
struct std::hash<weft::detail::TransportSet<Enum>> {  // NOLINT(bugprone-std-namespace-modification): of our own type
  size_t operator()(const weft::detail::TransportSet<Enum>& flags) const { return flags.toBitset().to_ulong(); }
};

namespace weft {

/// One contiguous range of a transfer.
struct Segment {
  uint64_t dstOffset;
  uint64_t srcOffset;
  uint64_t size;
};

}  // namespace weft
