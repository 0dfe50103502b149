#pragma once

#include <functional>
#include <weft/bootstrap.hpp>

#include "base/wire.hpp"

namespace weft::detail {

/// Collective. What `make` gives on each rank. If it throws on any, all of them throw; `action` completes "could not".
std::vector<Bytes> gatherBytes(Bootstrap& bootstrap, std::string_view action, const std::function<Bytes()>& make);

/// The same for work that gives nothing.
void onAllRanks(Bootstrap& bootstrap, std::string_view action, const std::function<void()>& work);

}  // namespace weft::detail
