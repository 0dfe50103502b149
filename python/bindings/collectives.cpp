#include "module.hpp"

namespace weft::python {

namespace {

using enum Collective;

template <Collective kKind>
void reducing(Caller& self, ArrayArgument in, ArrayArgument out, OpArgument op, ArrayArgument scalar,
              StreamArgument stream) {
  self.submit({kKind, in, out, stream, {}, op, scalar});
}

void reduce(Caller& self, ArrayArgument in, ArrayArgument out, RankArgument root, OpArgument op, ArrayArgument scalar,
            StreamArgument stream) {
  self.submit({Reduce, in, out, stream, root, op, scalar});
}

template <Collective kKind>
void moving(Caller& self, ArrayArgument in, ArrayArgument out, StreamArgument stream) {
  self.submit({kKind, in, out, stream});
}

template <Collective kKind>
void rooted(Caller& self, ArrayArgument in, ArrayArgument out, RankArgument root, StreamArgument stream) {
  self.submit({kKind, in, out, stream, root});
}

void allToAllV(Caller& self, ArrayArgument in, RangesArgument sent, ArrayArgument out, RangesArgument received,
               StreamArgument stream) {
  self.submit({.collective = AllToAllV, .in = in, .out = out, .stream = stream, .sent = sent, .received = received});
}

void barrier(Caller& self, StreamArgument stream) { self.submit({.collective = Barrier, .stream = stream}); }

void send(Caller& self, ArrayArgument in, RankArgument peer, StreamArgument stream) {
  self.submit({.collective = Send, .in = in, .stream = stream, .root = peer});
}

void recv(Caller& self, ArrayArgument out, RankArgument peer, StreamArgument stream) {
  self.submit({.collective = Recv, .out = out, .stream = stream, .root = peer});
}

}  // namespace

void bindCollectives(nb::class_<Caller>& team) {
  // None gets as far as `Caller::submit`, which counts the calls that it rejects.
  const auto array = "array"_a.none();
  const auto out = "out"_a.none();
  const auto optionalOut = "out"_a = nb::none();
  const auto op = "op"_a.none() = "sum";
  const auto scalar = "scalar"_a = nb::none();
  const auto root = "root"_a.none();
  const auto stream = "stream"_a = nb::none();
  const nb::kw_only byName;
  team.def("all_reduce", reducing<AllReduce>, array, optionalOut, byName, op, scalar, stream,
           "Gives every rank the reduction. Without `out` it is in place. `scalar`, an array of one element, "
           "multiplies this rank's array before a sum.")
      .def("reduce_scatter", reducing<ReduceScatter>, array, out, byName, op, scalar, stream,
           "`array` has a part for each rank, and rank r gets the reduction of the r-th parts.")
      .def("reduce", reduce, array, optionalOut, byName, root, op, scalar, stream,
           "Gives `root` the reduction. Without `out` it is in place.")
      .def("all_gather", moving<AllGather>, array, out, byName, stream,
           "`out` gets every rank's array, in their order.")
      .def("all_to_all", moving<AllToAll>, array, optionalOut, byName, stream,
           "Rank r gets the r-th part of every rank's array. Without `out` it is in place.")
      .def("all_to_all_v", allToAllV, array, "sent"_a.none(), out, "received"_a.none(), byName, stream,
           "Sends `sent[r]` to rank r, and puts what it sends at `received[r]`. Each is an offset and a count.")
      .def("broadcast", rooted<Broadcast>, array, optionalOut, byName, root, stream,
           "Gives every rank the array of `root`. Without `out` it is in place.")
      .def("gather", rooted<Gather>, array, optionalOut, byName, root, stream,
           "The `out` of `root` gets every rank's array. The others need none.")
      .def("scatter", rooted<Scatter>, array, out, byName, root, stream,
           "Rank r gets the r-th part of the array of `root`. The others may give None.")
      .def("barrier", barrier, byName, stream, "No rank gets past it before all have come to it.")
      .def("send", send, "array"_a, "peer"_a, byName, stream,
           "It may wait for its `recv`, so ranks that send to each other need a `batch`.")
      .def("recv", recv, "out"_a, "peer"_a, byName, stream, "Messages from one peer arrive in order.");
}

}  // namespace weft::python
