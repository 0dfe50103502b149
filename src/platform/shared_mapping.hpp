#pragma once

#include <memory>

#include "base/file.hpp"

namespace weft::detail {

/// What a forked child has in place of a shared mapping. Pointers that it inherited never change its parent's memory.
enum class InChild {
  CopyOnWrite,  ///< The file must stay open for as long as the mapping.
  ReadOnly,
};

std::shared_ptr<char> mapShared(const File& file, size_t bytes, InChild inChild);

}  // namespace weft::detail
