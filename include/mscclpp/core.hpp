#pragma once

#include <array>
#include <bitset>
#include <future>
#include <memory>
#include <mscclpp/errors.hpp>
#include <mscclpp/gpu_data_types.hpp>
#include <string>
#include <vector>
#include <weft/core.hpp>
#include <weft/vendor.hpp>

// Programs count on this header for the runtime's declarations, but it also serves those that have no toolkit.
#if WEFT_FOR_AMD ? __has_include(<hip/hip_runtime.h>) : __has_include(<cuda_runtime.h>)
#include <mscclpp/gpu.hpp>
#endif

namespace mscclpp {

using weft::AllIBTransports;
using weft::AllTransports;
using weft::Bootstrap;
using weft::Buffer;
using weft::Communicator;
using weft::Connection;
using weft::Context;
using weft::Device;
using weft::DeviceHandle;
using weft::deviceHandle;
using weft::DeviceType;
using weft::Endpoint;
using weft::EndpointConfig;
using weft::NonblockingFuture;
using weft::NoTransports;
using weft::PacketPayload;
using weft::RegisteredMemory;
using weft::Semaphore;
using weft::SemaphoreStub;
using weft::TcpBootstrap;
using weft::Transport;
using weft::TransportFlags;
using weft::UniqueId;
using weft::UniqueIdBytes;

using weft::operator|;
using weft::operator&;
using weft::operator^;
using weft::operator<<;

class BaseConnection;

namespace detail {
inline constexpr size_t TransportFlagsSize = static_cast<size_t>(Transport::NumTransports);
using TransportFlagsBase = std::bitset<TransportFlagsSize>;
}  // namespace detail

}  // namespace mscclpp
