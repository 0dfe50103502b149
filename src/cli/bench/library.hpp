#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>
#include <weft/errors.hpp>

#include "cli/common/processes.hpp"

namespace weft::cli {

/// A library that is measured, loaded for good. The command itself depends on none of them.
class Library {
 public:
  /// Of a file that is installed with the command.
  static std::string pathOfOwn(const char* file) {
    return std::filesystem::path(ownPath()).parent_path().parent_path() / "lib/weft" / file;
  }

  /// `scope` is RTLD_LOCAL or RTLD_GLOBAL.
  Library(const std::string& path, int scope, const std::string& advice)
      : handle_(dlopen(path.c_str(), RTLD_NOW | scope)) {
    if (handle_ == nullptr) throw Error(std::string(dlerror()) + "; " + advice, ErrorCode::SystemError);
  }

  /// Whether `path` leads to this library.
  bool isAt(const std::string& path) const { return dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) == handle_; }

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
