// Memories, connections and their requests, and the contexts and communicators that make them.

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/typing.h>

#include "module.hpp"

namespace weft::python {

namespace {

using Segments = std::vector<std::tuple<uint64_t, uint64_t, uint64_t>>;

/// With what Ctrl-C aborts.
template <class Kind>
struct Started {
  Kind request;
  Connection connection;
};

int64_t microsecondsOf(Seconds timeout) { return ticksOf(timeout, 1e6, -1); }

/// Starting may wait for room in a queue.
template <class Start>
auto startOn(const Connection& connection, Start start) {
  return Started<decltype(start())>{waitOn(connection, start), connection};
}

std::vector<Segment> segmentsOf(const std::optional<Segments>& given, const Memory& source) {
  if (!given) return {{0, 0, source.handle.size()}};
  std::vector<Segment> segments;
  segments.reserve(given->size());
  for (const auto& [dstOffset, srcOffset, size] : *given) segments.push_back({dstOffset, srcOffset, size});
  return segments;
}

template <bool kReads>
Started<Request> transfer(const Connection& self, const Memory& dst, const Memory& src,
                          const std::optional<Segments>& given) {
  const std::vector<Segment> segments = segmentsOf(given, src);
  return startOn(self, [&] {
    return kReads ? self.read(dst.handle, src.handle, segments) : self.write(dst.handle, src.handle, segments);
  });
}

void bindRequests(nb::module_& module) {
  using Plain = Started<Request>;
  using Atomic = Started<AtomicRequest>;
  const auto timeout = "timeout"_a = nb::none();
  nb::class_<Plain>(module, "Request", "An operation on a connection. Dropping it does not cancel that.")
      .def(
          "poll", [](const Plain& self) { return self.request.poll(); },
          "Whether it and all before it have taken effect.")
      .def(
          "wait",
          [](const Plain& self, Seconds limit) {
            waitOn(self.connection, [&] { self.request.wait(microsecondsOf(limit)); });
          },
          timeout, "Running out of time is a fault of the connection.");
  nb::class_<Atomic>(module, "AtomicRequest")
      .def("poll", [](const Atomic& self) { return self.request.poll(); })
      .def(
          "result",
          [](const Atomic& self, Seconds limit) {
            return waitOn(self.connection, [&] { return self.request.get(microsecondsOf(limit)); });
          },
          timeout, "Waits, and returns what the word held before.");
}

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

void bindConnections(nb::module_& module) {
  nb::class_<Memory>(module, "RegisteredMemory", "Memory that peers may reach for as long as its owner keeps this.")
      .def_prop_ro("nbytes", [](const Memory& self) { return self.handle.size(); })
      .def_prop_ro(
          "address", [](const Memory& self) { return reinterpret_cast<uintptr_t>(self.handle.data()); },
          "In this process; 0 if it cannot be mapped here.")
      .def("serialize", [](const Memory& self) { return bytesOf(self.handle.serialize()); })
      .def_static(
          "deserialize",
          [](const nb::bytes& data) {
            return Memory{nullptr, waitFor([bytes = charsOf(data)] { return RegisteredMemory::deserialize(bytes); })};
          },
          "data"_a);
  bindRequests(module);

  const auto segments = "segments"_a = nb::none();
  nb::class_<Connection>(module, "Connection", "One-sided operations on a peer's memory, which take effect in order.")
      .def_prop_ro("transport", [](const Connection& self) { return nameOf(self.transport()); })
      .def_prop_ro("device", [](const Connection& self) { return nameOf(self.localDevice()); })
      .def("write", transfer<false>, "dst"_a, "src"_a, segments,
           "To the peer's `dst`. A segment is (dst_offset, src_offset, nbytes); without any it is all of `src`.")
      .def("read", transfer<true>, "dst"_a, "src"_a, segments, "The same from the peer's `src`.")
      .def(
          "fetch_add",
          [](const Connection& self, const Memory& dst, uint64_t offset, uint64_t value) {
            return startOn(self, [&] { return self.fetchAdd(dst.handle, offset, value); });
          },
          "dst"_a, "offset"_a, "value"_a, "On an aligned word of 8 bytes.")
      .def(
          "compare_and_swap",
          [](const Connection& self, const Memory& dst, uint64_t offset, uint64_t expected, uint64_t desired) {
            return startOn(self, [&] { return self.compareAndSwap(dst.handle, offset, expected, desired); });
          },
          "dst"_a, "offset"_a, "expected"_a, "desired"_a)
      .def(
          "flush",
          [](const Connection& self, Seconds limit) { waitOn(self, [&] { self.flush(microsecondsOf(limit)); }); },
          "timeout"_a = nb::none(), "Returns once earlier operations are complete.")
      .def(
          "check", [](const Connection& self) { waitFor([&] { self.check(); }); },
          "Raises the first fault, if there is one.")
      .def("abort", &Connection::abort, "From any thread: ends every wait at both ends.");
}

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
