#pragma once

// How values travel between processes: little-endian, with no padding.

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/errors.hpp"

namespace weft::detail {

static_assert(std::endian::native == std::endian::little);

using Bytes = std::vector<char>;
using ByteView = std::span<const char>;

/// Numbers, enumerations, and arrays or structures of them without padding.
template <class T>
concept Plain = std::has_unique_object_representations_v<T> && !std::is_pointer_v<T> && !std::is_same_v<T, bool>;

class Writer {
 public:
  template <Plain T>
  Writer& put(const T& value) {
    return putRaw({reinterpret_cast<const char*>(&value), sizeof value});
  }
  /// With its length in front.
  Writer& putBytes(ByteView bytes) { return put(static_cast<uint32_t>(bytes.size())).putRaw(bytes); }
  Writer& putFault(const Fault& fault);
  Writer& putRaw(ByteView bytes);

  Bytes take() { return std::move(bytes_); }

 private:
  Bytes bytes_;
};

/// Throws when the bytes run out, so that a length is never trusted. `what` names them in errors.
class Reader {
 public:
  Reader(ByteView bytes, std::string_view what) : rest_(bytes), what_(what) {}

  template <Plain T>
  T get() {
    T value;
    std::memcpy(&value, getRaw(sizeof value).data(), sizeof value);
    return value;
  }
  /// An enumerator from 0 to `last`.
  template <class Enum>
  Enum getEnum(Enum last) {
    const auto value = get<std::make_unsigned_t<std::underlying_type_t<Enum>>>();
    require(value <= static_cast<decltype(value)>(last));
    return static_cast<Enum>(value);
  }
  ByteView getBytes() { return getRaw(get<uint32_t>()); }
  std::string getString(size_t maxBytes = SIZE_MAX);
  Fault getFault();
  ByteView getRaw(size_t size);
  ByteView rest() const { return rest_; }

  /// Throws unless a value that was read makes sense.
  void require(bool valid) const;

 private:
  ByteView rest_;
  std::string_view what_;
};

/// The kinds of serialized object that users, or their bootstraps, carry between processes.
enum class Descriptor : uint16_t { Endpoint, Memory, SemaphoreStub, Refusal };

/// Wraps a descriptor's body in a magic number, its type, a version, its length and a checksum.
Bytes seal(Descriptor type, ByteView body);
/// Throws an error that says how `sealed` is not a whole descriptor of this type.
Reader unseal(Descriptor type, ByteView sealed);
/// The type of a descriptor, if `sealed` starts like one.
std::optional<Descriptor> typeOfSealed(ByteView sealed);

/// FNV-1a: quick, and no defence against an attacker.
uint64_t hashOf(ByteView bytes);

}  // namespace weft::detail
