#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <weft/errors.hpp>

namespace weft::detail {

/// One more in a forked child than in its parent.
WEFT_API uint32_t forkGeneration() noexcept;
[[noreturn]] WEFT_API void throwForked();
WEFT_API void neverDestroy(std::shared_ptr<const void> object) noexcept;

/// A shared pointer for the process that made it. A forked child has none of the object's threads, and would act in its
/// parent's name. So there each use throws, and the object's destructor never runs.
template <class T>
class ProcessBound {
 public:
  ProcessBound() = default;
  template <class Given>
  ProcessBound(std::shared_ptr<Given> object) : object_(std::move(object)), generation_(forkGeneration()) {}
  ProcessBound(const ProcessBound&) = default;
  ProcessBound(ProcessBound&&) noexcept = default;
  ProcessBound& operator=(ProcessBound other) noexcept {
    object_.swap(other.object_);
    std::swap(generation_, other.generation_);
    return *this;
  }
  ~ProcessBound() {
    if (isInherited()) neverDestroy(std::move(object_));
  }

  explicit operator bool() const { return object_ != nullptr; }
  bool isInherited() const { return object_ != nullptr && generation_ != forkGeneration(); }
  void requireOwn() const {
    if (isInherited()) throwForked();
  }
  const std::shared_ptr<T>& shared() const {
    requireOwn();
    return object_;
  }
  T* operator->() const { return shared().get(); }

 private:
  std::shared_ptr<T> object_;
  uint32_t generation_ = 0;
};

/// The base of the cheap handles: copies share one `State`, whose definition only the library sees.
template <class State>
class Handle {
 public:
  Handle() = default;
  explicit Handle(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Throws if the handle is empty, or was inherited through `fork`. `type` names it in the error.
  friend const std::shared_ptr<State>& stateOf(const Handle& handle, const char* type) {
    if (!handle.state_) throw Error(std::string("this ") + type + " is empty", ErrorCode::InvalidUsage);
    return handle.state_.shared();
  }
  friend bool isInherited(const Handle& handle) { return handle.state_.isInherited(); }

 protected:
  bool hasState() const { return static_cast<bool>(state_); }

 private:
  ProcessBound<State> state_;
};

}  // namespace weft::detail
