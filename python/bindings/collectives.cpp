#include <nanobind/stl/pair.h>

#include "module.hpp"

namespace weft::python {

namespace {

using enum Form::Size;
using Ranges = std::vector<std::pair<size_t, size_t>>;

/// Makes the call that `start` stands for, on arrays of this form.
template <class Start>
void callWith(Caller& self, Form form, ArrayArgument in, ArrayArgument out, OpArgument op, StreamArgument stream,
              Start start) {
  self.call(form.isMessage, [&] { return self.operandsOf(form, in, out, op, stream); }, start);
}

template <class Value>
Value converted(nb::handle given, const char* demand) {
  Value value{};
  if (!nb::try_cast(given, value)) throw nb::type_error(demand);
  return value;
}

int rootOf(Caller& self, RankArgument given) {
  return self.readArguments(false, [&] { return converted<int>(given, "root must be a rank"); });
}

Form::Size atRoot(Caller& self, int root, Form::Size size) { return self.team().rank() == root ? size : Unused; }

template <auto kMethod, Form kForm>
void reducing(Caller& self, ArrayArgument in, ArrayArgument out, OpArgument op, StreamArgument stream) {
  callWith(self, kForm, in, out, op, stream, [](Team& team, const Operands& it) {
    (team.*kMethod)(it.from, it.to, it.count, it.type, it.op, it.stream);
  });
}

template <auto kMethod, Form kForm>
void moving(Caller& self, ArrayArgument in, ArrayArgument out, StreamArgument stream) {
  callWith(self, kForm, in, out, {}, stream,
           [](Team& team, const Operands& it) { (team.*kMethod)(it.from, it.to, it.count, it.type, it.stream); });
}

template <auto kMethod>
void rooted(Caller& self, Form form, ArrayArgument in, ArrayArgument out, int root, StreamArgument stream) {
  callWith(self, form, in, out, {}, stream, [root](Team& team, const Operands& it) {
    (team.*kMethod)(it.from, it.to, it.count, it.type, root, it.stream);
  });
}

void reduce(Caller& self, ArrayArgument in, ArrayArgument out, RankArgument given, OpArgument op,
            StreamArgument stream) {
  const int root = rootOf(self, given);
  callWith(self, {OnePart, atRoot(self, root, OnePart), true}, in, out, op, stream,
           [root](Team& team, const Operands& it) {
             team.reduce(it.from, it.to, it.count, it.type, it.op, root, it.stream);
           });
}

void broadcast(Caller& self, ArrayArgument in, ArrayArgument out, RankArgument given, StreamArgument stream) {
  const int root = rootOf(self, given);
  rooted<&Team::broadcast>(self, {atRoot(self, root, OnePart), OnePart, true}, in, out, root, stream);
}

void gather(Caller& self, ArrayArgument in, ArrayArgument out, RankArgument given, StreamArgument stream) {
  const int root = rootOf(self, given);
  rooted<&Team::gather>(self, {OnePart, atRoot(self, root, PartForEach)}, in, out, root, stream);
}

void scatter(Caller& self, ArrayArgument in, ArrayArgument out, RankArgument given, StreamArgument stream) {
  const int root = rootOf(self, given);
  rooted<&Team::scatter>(self, {atRoot(self, root, PartForEach), OnePart}, in, out, root, stream);
}

/// A team knows no sizes of arrays, and counts the elements of a type that it lacks as bytes.
std::vector<ElementRange> rangesIn(const Array& array, DataType type, RangesArgument given, const char* role) {
  const size_t scale = array.elementBytes() / sizeOf(type);
  std::vector<ElementRange> scaled;
  for (const auto& [offset, count] :
       converted<Ranges>(given, "ranges must be pairs of an offset and a count, neither negative")) {
    if (offset > array.count() || count > array.count() - offset) {
      reject(std::to_string(count) + " elements at offset " + std::to_string(offset) + " lie outside " + role +
             ", which has " + std::to_string(array.count()));
    }
    scaled.push_back({offset * scale, count * scale});
  }
  return scaled;
}

void allToAllV(Caller& self, ArrayArgument in, RangesArgument sent, ArrayArgument out, RangesArgument received,
               StreamArgument stream) {
  const auto lists = std::make_shared<std::array<std::vector<ElementRange>, 2>>();
  const auto prepare = [&] {
    Operands it = self.operandsOf({Any, Any}, in, out, {}, stream);
    *lists = {rangesIn(it.in, it.type, sent, "the input"), rangesIn(it.out, it.type, received, "the output")};
    return it;
  };
  self.call(false, prepare, [lists](Team& team, const Operands& it) {
    team.allToAllV(it.from, lists->front(), it.to, lists->back(), it.type, it.stream);
  });
}

void barrier(Caller& self, StreamArgument stream) {
  callWith(self, {Unused, Unused}, nb::none(), nb::none(), {}, stream,
           [](Team& team, const Operands& it) { team.barrier(it.stream); });
}

void send(Caller& self, ArrayArgument in, int peer, StreamArgument stream) {
  callWith(self, {OnePart, Unused, false, true}, in, nb::none(), {}, stream,
           [peer](Team& team, const Operands& it) { team.send(it.from, it.count, it.type, peer, it.stream); });
}

void recv(Caller& self, ArrayArgument out, int peer, StreamArgument stream) {
  callWith(self, {Unused, OnePart, false, true}, nb::none(), out, {}, stream,
           [peer](Team& team, const Operands& it) { team.recv(it.to, it.count, it.type, peer, it.stream); });
}

}  // namespace

void bindCollectives(nb::class_<Caller>& team) {
  // None gets as far as `Caller::readArguments`, which counts the calls that it rejects.
  const auto array = "array"_a.none();
  const auto out = "out"_a.none();
  const auto optionalOut = "out"_a = nb::none();
  const auto op = "op"_a.none() = "sum";
  const auto root = "root"_a.none();
  const auto stream = "stream"_a = nb::none();
  const nb::kw_only byName;
  team.def("all_reduce", reducing<&Team::allReduce, Form{OnePart, OnePart, true}>, array, optionalOut, byName, op,
           stream, "Gives every rank the reduction. Without `out` it is in place.")
      .def("reduce_scatter", reducing<&Team::reduceScatter, Form{PartForEach, OnePart}>, array, out, byName, op, stream,
           "`array` has a part for each rank, and rank r gets the reduction of the r-th parts.")
      .def("reduce", reduce, array, optionalOut, byName, root, op, stream,
           "Gives `root` the reduction. Without `out` it is in place.")
      .def("all_gather", moving<&Team::allGather, Form{OnePart, PartForEach}>, array, out, byName, stream,
           "`out` gets every rank's array, in their order.")
      .def("all_to_all", moving<&Team::allToAll, Form{PartForEach, PartForEach, true}>, array, optionalOut, byName,
           stream, "Rank r gets the r-th part of every rank's array. Without `out` it is in place.")
      .def("all_to_all_v", allToAllV, array, "sent"_a.none(), out, "received"_a.none(), byName, stream,
           "Sends `sent[r]` to rank r, and puts what it sends at `received[r]`. Each is an offset and a count.")
      .def("broadcast", broadcast, array, optionalOut, byName, root, stream,
           "Gives every rank the array of `root`. Without `out` it is in place.")
      .def("gather", gather, array, optionalOut, byName, root, stream,
           "The `out` of `root` gets every rank's array. The others need none.")
      .def("scatter", scatter, array, out, byName, root, stream,
           "Rank r gets the r-th part of the array of `root`. The others may give None.")
      .def("barrier", barrier, byName, stream, "No rank gets past it before all have come to it.")
      .def("send", send, "array"_a, "peer"_a, byName, stream,
           "It may wait for its `recv`, so ranks that send to each other need a `batch`.")
      .def("recv", recv, "out"_a, "peer"_a, byName, stream, "Messages from one peer arrive in order.");
}

}  // namespace weft::python
