#pragma once

#include <type_traits>
#include <weft/bootstrap.hpp>
#include <weft/buffer.hpp>
#include <weft/communicator.hpp>
#include <weft/connection.hpp>
#include <weft/device_type.hpp>
#include <weft/endpoint.hpp>
#include <weft/errors.hpp>
#include <weft/transport.hpp>
#include <weft/version.hpp>

namespace weft {

/// The part of `T` that a kernel uses.
template <class T>
using DeviceHandle = typename T::DeviceHandle;

template <class T>
DeviceHandle<std::decay_t<T>> deviceHandle(T&& object) {
  return object.deviceHandle();
}

/// What a packet of type `T` carries.
template <class T>
using PacketPayload = typename T::Payload;

}  // namespace weft
