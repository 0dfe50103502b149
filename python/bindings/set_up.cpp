// What makes memories, connections and semaphores: contexts and communicators.

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/typing.h>

#include "module.hpp"

namespace weft::python {

namespace {

using Ib = EndpointConfig::Ib;

struct Future {
  std::function<nb::object()> result;
};

struct Ranks : Communicator {
  AbortableBootstrap links;
};

template <class Value>
using FutureOf = nb::typed<Future, Value>;

template <class Value, class Given>
FutureOf<Value> futureOf(const Ranks& ranks, std::shared_future<Given> future) {
  return Future{[links = ranks.links, future = std::move(future)] {
    Given given = links.wait([&] { return future.get(); });
    if constexpr (std::is_same_v<Value, Memory>) {
      return nb::cast(Memory{nullptr, std::move(given)});
    } else {
      return nb::cast(std::move(given));
    }
  }};
}

template <class Owner>
Memory registerWith(Owner& owner, ArrayArgument object, const std::string& transports) {
  auto array = std::make_shared<const Array>(object, "the array", Access::Write);
  const TransportFlags flags = transportsOf(transports);
  RegisteredMemory handle = waitFor([&] { return owner.registerMemory(array->data(), array->bytes(), flags); });
  return {std::move(array), std::move(handle)};
}

Ib::Mode modeOf(const std::string& name) {
  constexpr std::array kNames{"default", "host", "host_no_atomic", "device"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) reject("ib_mode must be 'default', 'host', 'host_no_atomic' or 'device'");
  return static_cast<Ib::Mode>(found - kNames.begin());
}

void bindEndpoints(nb::module_& module) {
  nb::class_<EndpointConfig>(module, "EndpointConfig", "How one end of a connection works. -1 leaves a choice to Weft.")
      .def(
          "__init__",
          [](EndpointConfig* self, const std::string& transport, DeviceArgument device, int maxWriteQueueSize, int port,
             int gidIndex, const std::string& mode) {
            Ib ib(-1, port, gidIndex);
            ib.mode = modeOf(mode);
            new (self) EndpointConfig(transportOf(transport), deviceOf(device), maxWriteQueueSize, ib);
          },
          "transport"_a = "auto", "device"_a = "gpu", nb::kw_only(), "max_write_queue_size"_a = -1, "ib_port"_a = -1,
          "ib_gid_index"_a = -1, "ib_mode"_a = "default");
  nb::class_<Endpoint>(module, "Endpoint", "One end of a connection. Its bytes hold a key, so show them to peers only.")
      .def("serialize", [](const Endpoint& self) { return bytesOf(self.serialize()); })
      .def_static("deserialize", [](const nb::bytes& data) { return Endpoint::deserialize(charsOf(data)); }, "data"_a);
  nb::class_<Context>(module, "Context", "Connections without ranks. The user carries endpoints and memories across.")
      .def(nb::new_(&Context::create))
      .def("register_memory", registerWith<Context>, "array"_a, "transports"_a = "auto")
      .def("create_endpoint", &Context::createEndpoint, "config"_a)
      .def("connect", &Context::connect, "local"_a, "remote"_a, "Usable when both sides have called it.");
}

void bindSemaphores(nb::module_& module) {
  nb::class_<SemaphoreStub>(module, "SemaphoreStub", "One side's counter of a semaphore.")
      .def(nb::init<const Connection&>(), "connection"_a)
      .def("serialize", [](const SemaphoreStub& self) { return bytesOf(self.serialize()); })
      .def_static(
          "deserialize", [](const nb::bytes& data) { return SemaphoreStub::deserialize(charsOf(data)); }, "data"_a);
  nb::class_<Semaphore>(module, "Semaphore", "Both sides' counters, for a channel or one kind of semaphore.")
      .def(nb::init<const SemaphoreStub&, const SemaphoreStub&>(), "local"_a, "remote"_a)
      .def_prop_ro("connection", [](const Semaphore& self) { return self.connection(); });
}

}  // namespace

void bindSetUp(nb::module_& module) {
  bindEndpoints(module);
  bindSemaphores(module);
  module.attr("T") = nb::type_var("T");
  nb::class_<Future>(module, "Future", nb::is_generic(), nb::sig("class Future(typing.Generic[T])"),
                     "What a peer has yet to send.")
      .def("result", [](const Future& self) { return self.result(); }, nb::sig("def result(self) -> T"));

  const auto tag = "tag"_a = 0;
  nb::class_<Ranks>(module, "Communicator",
                    "Sets things up between ranks. For one peer and tag, their calls pair up in order.")
      .def(
          "__init__",
          [](Ranks* self, const AbortableBootstrap& bootstrap, const std::optional<std::shared_ptr<Context>>& context) {
            new (self) Ranks{{bootstrap.shared, context.value_or(nullptr)}, bootstrap};
          },
          "bootstrap"_a, "context"_a = nb::none())
      .def("register_memory", registerWith<Ranks>, "array"_a, "transports"_a = "auto")
      .def(
          "send_memory",
          [](Ranks& self, const Memory& memory, int peer, int tag) {
            waitFor([&] { self.sendMemory(memory.handle, peer, tag); });
          },
          "memory"_a, "peer"_a, tag)
      .def(
          "recv_memory",
          [](Ranks& self, int peer, int tag) { return futureOf<Memory>(self, self.recvMemory(peer, tag)); }, "peer"_a,
          tag)
      .def(
          "connect",
          [](Ranks& self, const EndpointConfig& config, int peer, int tag) {
            return futureOf<Connection>(self, waitFor([&] { return self.connect(config, peer, tag); }));
          },
          "config"_a, "peer"_a, tag)
      .def(
          "build_semaphore",
          [](Ranks& self, const Connection& connection, int peer, int tag) {
            return futureOf<Semaphore>(self, waitFor([&] { return self.buildSemaphore(connection, peer, tag); }));
          },
          "connection"_a, "peer"_a, tag)
      .def(
          "check", [](const Ranks& self) { waitFor([&] { self.check(); }); },
          "Raises the first fault of its connections, if there is one.")
      .def("abort", &Communicator::abort, "From any thread: ends every wait on its connections, in kernels too.");
}

}  // namespace weft::python
