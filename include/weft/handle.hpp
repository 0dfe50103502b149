#pragma once

#include <memory>
#include <string>
#include <utility>
#include <weft/errors.hpp>

namespace weft::detail {

/// The base of the cheap handles: copies share one `State`, whose definition only the library sees.
template <class State>
class Handle {
 public:
  Handle() = default;
  explicit Handle(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Throws if the handle is empty. `type` names it in the error.
  friend const std::shared_ptr<State>& stateOf(const Handle& handle, const char* type) {
    if (!handle.state_) throw Error(std::string("this ") + type + " is empty", ErrorCode::InvalidUsage);
    return handle.state_;
  }

 protected:
  bool hasState() const { return state_ != nullptr; }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace weft::detail
