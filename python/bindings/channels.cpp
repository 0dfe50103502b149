#include <weft/memory_channel.hpp>
#include <weft/port_channel.hpp>

#include "module.hpp"

namespace weft::python {

namespace {

template <class Owner>
void offerDeviceHandle(nb::class_<Owner>& type) {
  type.def(
      "device_handle",
      [](const Owner& self) {
        const typename Owner::DeviceHandle handle = self.deviceHandle();
        return nb::bytes(&handle, sizeof handle);
      },
      "The bytes of the C++ handle, to pass to a kernel by value. They are valid while this object lives.");
}

template <class Kind>
void signalFromHost(const Kind& self) {
  waitOn(self.connection(), [&] { self.signal(); });
}

void bindKindsOfSemaphore(nb::module_& module) {
  nb::class_<Host2HostSemaphore>(module, "Host2HostSemaphore", "Signalled and awaited by the host, on the CPU.")
      .def(nb::init<const Semaphore&>(), "semaphore"_a)
      .def("signal", signalFromHost<Host2HostSemaphore>, "The peer sees it after the connection's earlier writes.")
      .def("poll", &Host2HostSemaphore::poll, "Takes a signal, if one has come.")
      .def("wait", [](const Host2HostSemaphore& self) { waitOn(self.connection(), [&] { self.wait(); }); });
  offerDeviceHandle(nb::class_<Host2DeviceSemaphore>(module, "Host2DeviceSemaphore",
                                                     "Signalled by the host, and awaited by the peer's device.")
                        .def(nb::init<const Semaphore&>(), "semaphore"_a)
                        .def("signal", signalFromHost<Host2DeviceSemaphore>));
  offerDeviceHandle(nb::class_<MemoryDevice2DeviceSemaphore>(module, "MemoryDevice2DeviceSemaphore",
                                                             "Signalled and awaited by devices that map each other.")
                        .def(nb::init<const Semaphore&>(), "semaphore"_a));
}

}  // namespace

void bindChannels(nb::module_& module) {
  bindKindsOfSemaphore(module);
  offerDeviceHandle(
      nb::class_<MemoryChannel>(module, "MemoryChannel",
                                "For kernels that load and store in the peer's `dst`, which must be mappable. The "
                                "peer's packets arrive in `packets`.")
          .def(
              "__init__",
              [](MemoryChannel* self, const Semaphore& semaphore, const Memory& dst, const Memory& src,
                 const Memory* packets) {
                new (self) MemoryChannel(semaphore, dst.handle, src.handle, packets ? packets->handle.data() : nullptr);
              },
              "semaphore"_a, "dst"_a, "src"_a, "packets"_a = nb::none(), nb::keep_alive<1, 3>(), nb::keep_alive<1, 4>(),
              nb::keep_alive<1, 5>()));
  nb::class_<PortChannel> port(module, "PortChannel", "For kernels that send over any link, through a proxy.");
  offerDeviceHandle(port);

  nb::class_<ProxyService>(module, "ProxyService", "A thread that carries out the requests of port channels.")
      .def(nb::init<int>(), "fifo_size"_a = DEFAULT_FIFO_SIZE)
      .def(
          "add_semaphore", [](ProxyService& self, const Semaphore& semaphore) { return self.addSemaphore(semaphore); },
          "semaphore"_a, "Returns its id.")
      .def(
          "add_memory", [](ProxyService& self, const Memory& memory) { return self.addMemory(memory.handle); },
          "memory"_a, nb::keep_alive<1, 2>(), "Returns its id.")
      .def(
          "port_channel",
          [](ProxyService& self, SemaphoreId semaphore, MemoryId dst, MemoryId src) {
            return waitOn(self, [&] { return self.portChannel(semaphore, dst, src); });
          },
          "semaphore"_a, "dst"_a, "src"_a, nb::keep_alive<0, 1>(), "By their ids. `dst` is the peer's memory.")
      .def("start", [](ProxyService& self) { self.startProxy(); })
      .def(
          "stop", [](ProxyService& self) { waitOn(self, [&] { self.stopProxy(); }); },
          "Completes the requests that have been made.")
      .def(
          "check", [](const ProxyService& self) { waitFor([&] { self.check(); }); },
          "Raises the first fault of one of its connections, if there is one.")
      .def("abort", &ProxyService::abort, "From any thread: drops the requests in flight, and ends all waits.");
}

}  // namespace weft::python
