#pragma once

#include <dlfcn.h>

#include <string>
#include <weft/errors.hpp>

namespace weft::cli {

/// A peer's library, loaded for good. The command itself depends on none of them.
class Library {
 public:
  Library(const std::string& path, const std::string& advice) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL)) {
    if (handle_ == nullptr) throw Error(std::string(dlerror()) + "; " + advice, ErrorCode::SystemError);
  }

  template <class Function>
  Function* find(const char* name) const {
    void* symbol = dlsym(handle_, name);
    if (symbol == nullptr) throw Error(dlerror(), ErrorCode::SystemError);
    return reinterpret_cast<Function*>(symbol);
  }

 private:
  void* handle_;
};

}  // namespace weft::cli
