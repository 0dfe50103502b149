#pragma once

#include "caller.hpp"

namespace weft::python {

/// A registration, with the array that it must not outlive.
struct Memory {
  Memory(std::shared_ptr<const Array> array, RegisteredMemory handle)
      : array(std::move(array)), handle(std::move(handle)) {}
  Memory(const Memory&) = default;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { dropWithoutGil(handle); }

  std::shared_ptr<const Array> array;  ///< Null for a peer's.
  RegisteredMemory handle;
};

void bindBootstrap(nb::module_& module);
void bindTeam(nb::module_& module);
void bindConnections(nb::module_& module);
void bindSetUp(nb::module_& module);
void bindChannels(nb::module_& module);
void bindExperts(nb::module_& module);

}  // namespace weft::python
