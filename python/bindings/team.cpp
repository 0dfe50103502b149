#include "module.hpp"
#include "net/event_loop.hpp"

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

void allReduceRmsNorm(Caller& self, ArrayArgument in, ArrayArgument residual, ArrayArgument weight, NumberArgument eps,
                      ArrayArgument out, ArrayArgument residualOut, NumberArgument weightBias,
                      QuantizeArgument quantize, ArrayArgument quantized, ArrayArgument scales, StreamArgument stream) {
  const NormArguments norm{residual, weight, eps, residualOut, weightBias, quantize, quantized, scales};
  self.submit({.collective = AllReduceRmsNorm, .in = in, .out = out, .stream = stream, .norm = &norm});
}

void barrier(Caller& self, StreamArgument stream) { self.submit({.collective = Barrier, .stream = stream}); }

void send(Caller& self, ArrayArgument in, RankArgument peer, StreamArgument stream) {
  self.submit({.collective = Send, .in = in, .stream = stream, .root = peer});
}

void recv(Caller& self, ArrayArgument out, RankArgument peer, StreamArgument stream) {
  self.submit({.collective = Recv, .out = out, .stream = stream, .root = peer});
}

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
      .def("all_reduce_rms_norm", allReduceRmsNorm, "x"_a, "residual"_a.none(), "weight"_a, "eps"_a, byName,
           optionalOut, "residual_out"_a = nb::none(), "weight_bias"_a = 0.0, "quantize"_a = nb::none(),
           "quantized"_a = nb::none(), "scales"_a = nb::none(), stream,
           "Sums `x` over the ranks and adds `residual`. That replaces `residual`, and its RMSNorm replaces `x`, "
           "unless there are other outputs.")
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

struct Batch {
  Caller& caller;
};

/// What a block of `allocate` or `register` keeps.
struct Registered {
  Registered(Array array, TeamBuffer buffer) : array(std::move(array)), buffer(std::move(buffer)) {}
  ~Registered() { dropWithoutGil(buffer); }

  Array array;
  TeamBuffer buffer;
};

TeamOptions optionsOf(DeviceArgument device, Seconds timeout, int maxBlocks, bool holds, bool waits,
                      const std::string& name) {
  return {.device = deviceOf(device),
          .timeout = std::chrono::milliseconds(ticksOf(timeout, 1e3, 0)),
          .maxBlocks = maxBlocks,
          .holdsStreamOnFault = holds,
          .waitsForLateRanks = waits,
          .name = name};
}

void bindForming(nb::class_<Caller>& team) {
  const auto device = "device"_a = "gpu";
  const auto timeout = "timeout"_a = nb::none();
  const auto maxBlocks = "max_blocks"_a = 0;
  const auto holdsStream = "holds_stream_on_fault"_a = false;
  const auto waitsForLate = "waits_for_late_ranks"_a = false;
  const auto teamName = "name"_a = "";
  const nb::kw_only byName;
  team.def_static(
          "from_environment",
          [](DeviceArgument device, Seconds timeout, int maxBlocks, bool holds, bool waits, const std::string& name) {
            const TeamOptions options = optionsOf(device, timeout, maxBlocks, holds, waits, name);
            return Caller(waitFor([&] { return Team::fromEnvironment(options); }));
          },
          device, byName, timeout, maxBlocks, holdsStream, waitsForLate, teamName,
          "The ranks that `weft run`, mpirun, srun or torchrun started, or one alone. Without a GPU, 'gpu' is the CPU.")
      .def(
          "__init__",
          [](Caller* self, const AbortableBootstrap& bootstrap, DeviceArgument device, Seconds timeout, int maxBlocks,
             bool holds, bool waits, const std::string& name) {
            const TeamOptions options = optionsOf(device, timeout, maxBlocks, holds, waits, name);
            new (self) Caller(bootstrap.wait([&] { return Team(bootstrap.shared, options); }));
          },
          "bootstrap"_a, device, byName, timeout, maxBlocks, holdsStream, waitsForLate, teamName,
          "The ranks of a bootstrap, which serves only this call.")
      .def_static(
          "join",
          [](const nb::bytes& id, int rank, int size, DeviceArgument device, Seconds timeout, int maxBlocks, bool holds,
             bool waits, const std::string& name) {
            const TeamOptions options = optionsOf(device, timeout, maxBlocks, holds, waits, name);
            return Caller(waitFor([&, place = uniqueIdOf(id)] { return Team::join(place, rank, size, options); }));
          },
          "id"_a, "rank"_a, "size"_a, device, byName, timeout, maxBlocks, holdsStream, waitsForLate, teamName,
          "A newcomer's side of `grow`.")
      .def(
          "split",
          [](Caller& self, int color, int key) -> std::optional<Caller> {
            Team part = self.use([&](Team& team) { return team.split(color, key); });
            if (!part) return std::nullopt;
            return Caller(std::move(part));
          },
          "color"_a, "key"_a = 0, "A team of the ranks of this color, by their keys. A negative color gets None.")
      .def(
          "shrink", [](Caller& self) { return Caller(self.use([](Team& team) { return team.shrink(); })); },
          "A team of the ranks that are left, also after a fault.")
      .def(
          "grow",
          [](Caller& self, int size, const std::optional<nb::bytes>& id) {
            const std::optional<UniqueId> place = id ? std::optional(uniqueIdOf(*id)) : std::nullopt;
            return Caller(self.use([&](Team& team) { return team.grow(size, place); }));
          },
          "size"_a, "id"_a = nb::none(), "A team of `size` ranks, the rest of which `join`. Some rank gives the id.");
}

Block allocate(Caller& self, size_t bytes) {
  const auto kept = std::make_shared<Registered>(Array(), self.use([&](Team& team) { return team.allocate(bytes); }));
  return {kept->buffer.data(), bytes, self.team().device(), kept};
}

Block registerArray(Caller& self, ArrayArgument object) {
  const Device device = self.team().device();
  Array array(object, "the array", Access::Write, &device, streamFor(nb::none(), object, device));
  TeamBuffer buffer = self.use([&](Team& team) { return team.registerBuffer(array.data(), array.bytes()); });
  return {array.data(), array.bytes(), device, std::make_shared<Registered>(std::move(array), std::move(buffer))};
}

}  // namespace

void bindTeam(nb::module_& module) {
  Py_AtExit(Caller::finishAll);
  module.def(
      "_leave",
      [] {
        Caller::finishAll();
        detail::sayGoodbyeAtExit();
      },
      "Does what a normal exit does, for a process that is about to call `os._exit`.");
  nb::class_<Batch>(module, "Batch", "What `Team.batch` gives, for a `with` statement.")
      .def("__enter__", [](Batch& self) { self.caller.openBatch(); })
      .def(
          "__exit__", [](Batch& self, const nb::args& exception) { self.caller.closeBatch(!exception[0].is_none()); },
          nb::sig("def __exit__(self, *exception: object) -> None"));

  nb::class_<Caller> team(module, "Team",
                          "Ranks that call collectives together, each in the same order and one thread at a time.");
  bindForming(team);
  team.def_prop_ro("rank", [](Caller& self) { return self.team().rank(); })
      .def_prop_ro("size", [](Caller& self) { return self.team().size(); })
      .def_prop_ro("device", [](Caller& self) { return nameOf(self.team().device()); })
      .def_prop_ro(
          "former_ranks", [](Caller& self) { return self.team().formerRanks(); },
          "After `split` or `shrink`, each rank's number in the team before.");
  bindCollectives(team);
  team.def(
          "batch", [](Caller& self) { return Batch{self}; }, nb::keep_alive<0, 1>(),
          "The calls of its `with` block start as one when that ends: the collectives, then all messages at once.")
      .def("allocate", allocate, "nbytes"_a, "Collective. Zeroed memory on which large calls copy nothing.")
      .def("register", registerArray, "array"_a, "Collective. The same for an array, while the result is kept.")
      .def(
          "suspend", [](Caller& self) { self.use([](Team& team) { team.suspend(); }); },
          "Collective. Waits for the team's calls, and frees its GPU memory until `resume`.")
      .def(
          "resume", [](Caller& self) { self.use([](Team& team) { team.resume(); }); }, "Collective.")
      .def(
          "check", [](Caller& self) { waitFor([team = self.team()] { team.check(); }); },
          "Raises the team's first fault, if there is one.")
      .def(
          "idle", [](Caller& self) { return waitFor([team = self.team()] { return team.idle(); }); },
          "Whether all calls have finished on this rank.")
      .def(
          "abort", [](Caller& self) { self.team().abort(); }, "From any thread: ends the team's calls on all ranks.")
      .def("close", &Caller::close, "Leaves the team now, instead of when it is collected.")
      .def(
          "__enter__", [](Caller& self) -> Caller& { return self; }, nb::rv_policy::reference)
      .def(
          "__exit__", [](Caller& self, const nb::args&) { self.close(); },
          nb::sig("def __exit__(self, *exception: object) -> None"));
}

}  // namespace weft::python
