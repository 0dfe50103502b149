// For a build without PMIx's header.

#include "base/errors.hpp"
#include "bootstrap/pmix.hpp"

namespace weft::detail {

const std::string& Pmix::problem() {
  static const auto& reason = *new std::string("this Weft was built without pmix.h");
  return reason;
}

Pmix& Pmix::client() { throwInvalid("{}", problem()); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): there is no client to call it on
UniqueId Pmix::broadcast(UniqueId /*id*/, const Deadline& /*deadline*/) { throwInvalid("{}", problem()); }

}  // namespace weft::detail
