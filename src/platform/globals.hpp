#pragma once

#include <span>

namespace weft::detail {

/// The pages with the program's own global and static variables, not those of its libraries. If no other thread could
/// be writing to them, they become a `Share` at the same address, for good. A forked child still gets a copy of its
/// own.
std::span<char> shareGlobals();

}  // namespace weft::detail
