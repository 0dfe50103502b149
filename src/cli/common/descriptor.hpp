#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <utility>
#include <weft/errors.hpp>

namespace weft::cli {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  /// Throws if `number` is negative. `action` completes "could not ...".
  Descriptor(int number, const char* action) : number_(number) {
    if (const int code = errno; number < 0) throw SysError(std::string("could not ") + action, code);
  }
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  /// -1 if it is empty.
  int get() const { return number_; }

 private:
  int number_ = -1;
};

}  // namespace weft::cli
