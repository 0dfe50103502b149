#pragma once

#include <dlfcn.h>

#include "base/text.hpp"

namespace weft::detail {

/// A shared library that this host may lack. It is never unloaded.
class Library {
 public:
  explicit Library(const std::string& name)
      : name_(printable(name)), handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) problem_ = text("{} could not be loaded", name_);
  }

  template <class Function>
  bool tryFind(Function& function, const char* symbol) const {
    function = handle_ != nullptr ? reinterpret_cast<Function>(dlsym(handle_, symbol)) : nullptr;
    return function != nullptr;
  }

  template <class Function>
  void find(Function& function, const char* symbol) {
    if (!tryFind(function, symbol) && problem_.empty()) problem_ = text("{} is too old: it lacks {}", name_, symbol);
  }

  /// Why it cannot be used; empty if it can.
  const std::string& problem() const { return problem_; }

 private:
  std::string name_;
  void* handle_;
  std::string problem_;
};

}  // namespace weft::detail
