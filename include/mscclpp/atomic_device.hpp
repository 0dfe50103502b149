#pragma once

#include <mscclpp/device.hpp>
#include <weft/atomic_device.hpp>

namespace mscclpp {

using weft::atomicFetchAdd;
using weft::atomicLoad;
using weft::atomicStore;
using weft::memoryOrderAcqRel;
using weft::memoryOrderAcquire;
using weft::memoryOrderRelaxed;
using weft::memoryOrderRelease;
using weft::memoryOrderSeqCst;
using weft::scopeDevice;
using weft::scopeSystem;

}  // namespace mscclpp
