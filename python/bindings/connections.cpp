// What moves data from the host: memories, connections and their requests.

#include <nanobind/stl/tuple.h>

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

}  // namespace weft::python
