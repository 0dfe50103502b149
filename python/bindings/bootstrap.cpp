#include <climits>

#include "bootstrap/unique_id.hpp"
#include "module.hpp"

namespace weft::python {

namespace {

constexpr double kRendezvousSeconds = 30;

template <class Place>
void initialize(AbortableBootstrap& self, const Place& place, double timeout) {
  const int64_t seconds = ticksOf(timeout, 1, 0);
  self.wait([&] { self->initialize(place, seconds); });
}

std::vector<nb::bytes> gatherBytes(AbortableBootstrap& self, const nb::bytes& data) {
  if (data.size() > INT_MAX) reject("a bootstrap's message must be under 2 GiB");
  const size_t size = data.size();
  std::vector<char> all(size * self->getNranks());
  std::copy_n(data.c_str(), size, all.data() + size * self->getRank());
  self.wait([&] { self->allGather(all.data(), static_cast<int>(size)); });
  std::vector<nb::bytes> parts;
  parts.reserve(self->getNranks());
  for (int rank = 0; rank < self->getNranks(); ++rank) parts.emplace_back(all.data() + size * rank, size);
  return parts;
}

}  // namespace

void bindBootstrap(nb::module_& module) {
  using Self = AbortableBootstrap;
  module.def(
      "create_unique_id", [] { return bytesOf(TcpBootstrap::createUniqueId()); },
      "Opens a meeting place for one job in this process, which must live until the ranks have met. The id is secret.");
  module.def(
      "_create_public_id", [] { return bytesOf(detail::createSharedPublicId()); },
      "The same, but the id holds no key. It admits the user's own processes, and other hosts that have the secret.");
  module.def(
      "_read_public_id",
      [](const nb::bytes& stored) { return bytesOf(detail::readPublicId({stored.c_str(), stored.size()})); },
      "stored"_a, "Takes such an id from a store that others can write to, and refuses any other kind.");
  nb::class_<Self>(module, "TcpBootstrap", nb::is_weak_referenceable(), "Small messages between ranks, for set-up.")
      .def(
          "__init__",
          [](Self* self, int rank, int size) { new (self) Self{std::make_shared<TcpBootstrap>(rank, size)}; }, "rank"_a,
          "size"_a)
      .def_static(
          "from_environment", [] { return Self{waitFor(TcpBootstrap::fromEnvironment)}; },
          "One on which the ranks that a launcher started have met.")
      .def(
          "initialize",
          [](Self& self, const nb::bytes& id, double timeout) { initialize(self, uniqueIdOf(id), timeout); }, "place"_a,
          "timeout"_a = kRendezvousSeconds, "Meets the other ranks under an id from `create_unique_id`.")
      .def("initialize", initialize<std::string>, "place"_a, "timeout"_a = kRendezvousSeconds,
           "Meets them at rank 0's 'ip:port'.")
      .def(
          "set_timeout",
          [](Self& self, double timeout) { self->setTimeout(std::chrono::milliseconds(ticksOf(timeout, 1e3, 0))); },
          "timeout"_a, "Once the ranks have met: bounds each later wait, in place of WEFT_TIMEOUT.")
      .def_prop_ro("rank", [](const Self& self) { return self->getRank(); })
      .def_prop_ro("size", [](const Self& self) { return self->getNranks(); })
      .def_prop_ro("ranks_per_node", [](const Self& self) { return self->getNranksPerNode(); })
      .def(
          "send",
          [](Self& self, const nb::bytes& data, int peer, int tag) {
            self.wait([&, message = charsOf(data)] { self->send(message, peer, tag); });
          },
          "data"_a, "peer"_a, "tag"_a = 0, "Does not wait for the matching `recv`.")
      .def(
          "recv",
          [](Self& self, int peer, int tag) {
            std::vector<char> message;
            self.wait([&] { self->recv(message, peer, tag); });
            return bytesOf(message);
          },
          "peer"_a, "tag"_a = 0)
      .def("all_gather", gatherBytes, "data"_a, "Every rank's bytes, which must be of one length.")
      .def("barrier", [](Self& self) { self.wait([&] { self->barrier(); }); })
      .def(
          "abort", [](Self& self) { *self.isAborted = true; },
          "From any thread: ends its waits, and those of a team that is forming on it.");
}

}  // namespace weft::python
