// What weft/experts.py is built on. That has checked the tensors, so their addresses come here as numbers.

#include <weft/experts.hpp>

#include "module.hpp"

namespace weft::python {

namespace {

using Numbers = nb::typed<nb::dict, nb::str, int>;

/// The members of a struct of experts.hpp, by their names. Those that are missing are 0.
class Fields {
 public:
  explicit Fields(const Numbers& numbers) : numbers_(numbers) {}

  template <class T = size_t>
  T get(const char* name) const {
    const nb::handle found = PyDict_GetItemString(numbers_.ptr(), name);
    const auto number = found ? nb::cast<uintptr_t>(found) : 0;
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(number);  // NOLINT(performance-no-int-to-ptr)
    } else {
      return static_cast<T>(number);
    }
  }

  ExpertOptions options() const {
    return {.tokens = get("tokens"),
            .rowBytes = get("row_bytes"),
            .choices = get("choices"),
            .experts = get("experts"),
            .openCalls = get<int>("open_calls"),
            .servesInPlace = get<bool>("in_place"),
            .masksLostRanks = get<bool>("masks")};
  }
  Routing routing() const {
    return {get<void*>("indices"), get("tokens"), get("choices"), get("experts"), get<DataType>("index_type")};
  }
  ExpertCounts counts() const { return {get<int32_t*>("per_expert"), get<int32_t*>("per_rank")}; }

  DispatchInput dispatchInput() const {
    return {.routing = routing(),
            .rows = get<void*>("rows"),
            .hidden = get("hidden"),
            .type = get<DataType>("type"),
            .layout = get<ExpertLayout>("layout"),
            .weights = get<float*>("weights"),
            .quantization = get<Quantization>("quantization"),
            .scales = get<void*>("scales"),
            .scaleWords = get("scale_words")};
  }
  DispatchOutput dispatchOutput() const {
    return {.rows = get<void*>("rows"),
            .capacity = get("capacity"),
            .handle = get<void*>("handle"),
            .indices = get<void*>("indices"),
            .weights = get<float*>("weights"),
            .keepsAllWeights = get<bool>("keeps_all_weights"),
            .scales = get<void*>("scales"),
            .scaleRun = get("scale_run"),
            .tokens = get<int32_t*>("tokens"),
            .counts = counts(),
            .waits = get<int64_t*>("waits"),
            .alignment = get("alignment"),
            .zeroesGaps = get<bool>("zeroes_gaps"),
            .rowsPerExpert = get("rows_per_expert"),
            .ranges = get<int32_t*>("ranges")};
  }
  CombineInput combineInput(const ExpertHandle& handle) const {
    return {handle, get<void*>("rows"), get("hidden"), get<DataType>("type"), get<float*>("weights")};
  }
  CombineOutput combineOutput() const {
    return {.rows = get<void*>("rows"),
            .biases = {get<void*>("bias_0"), get<void*>("bias_1")},
            .factors = get<float*>("factors"),
            .indices = get<void*>("indices"),
            .indexType = get<DataType>("index_type"),
            .weights = get<float*>("weights"),
            .waits = get<int64_t*>("waits")};
  }

 private:
  const Numbers& numbers_;
};

Stream streamAt(uintptr_t address) {
  return reinterpret_cast<Stream>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Views of its memory keep it too.
struct KeptBuffer {
  explicit KeptBuffer(ExpertBuffer given) : buffer(std::move(given)) {}
  ~KeptBuffer() { dropWithoutGil(buffer); }

  ExpertBuffer buffer;
};

struct BoundBuffer {
  template <class Work>
  auto use(Work work) const {
    return caller.use([&](Team&) { return work(kept->buffer); });
  }

  Caller& caller;
  std::shared_ptr<KeptBuffer> kept;
};

void bindCalls(nb::class_<BoundBuffer>& buffer) {
  using Self = const BoundBuffer;
  buffer
      .def("dispatch",
           [](Self& self, const Numbers& input, const Numbers& output, uintptr_t stream) {
             return self.use([=, in = Fields(input).dispatchInput(), out = Fields(output).dispatchOutput()](
                                 ExpertBuffer& own) { return own.dispatch(in, out, streamAt(stream)); });
           })
      .def("start_dispatch",
           [](Self& self, const Numbers& input, uintptr_t stream) {
             self.use([=, in = Fields(input).dispatchInput()](ExpertBuffer& own) {
               own.startDispatch(in, streamAt(stream));
             });
           })
      .def("count_dispatch",
           [](Self& self, const Numbers& counts, uintptr_t stream) {
             self.use(
                 [=, out = Fields(counts).counts()](ExpertBuffer& own) { own.countDispatch(out, streamAt(stream)); });
           })
      .def("finish_dispatch",
           [](Self& self, const Numbers& output, uintptr_t stream) {
             return self.use([=, out = Fields(output).dispatchOutput()](ExpertBuffer& own) {
               return own.finishDispatch(out, streamAt(stream));
             });
           })
      .def("combine",
           [](Self& self, const ExpertHandle& handle, const Numbers& input, const Numbers& output, uintptr_t stream) {
             self.use([=, in = Fields(input).combineInput(handle), out = Fields(output).combineOutput()](
                          ExpertBuffer& own) { own.combine(in, out, streamAt(stream)); });
           })
      .def("start_combine",
           [](Self& self, const ExpertHandle& handle, const Numbers& input, uintptr_t stream) {
             self.use([=, in = Fields(input).combineInput(handle)](ExpertBuffer& own) {
               own.startCombine(in, streamAt(stream));
             });
           })
      .def("finish_combine", [](Self& self, const Numbers& output, uintptr_t stream) {
        self.use(
            [=, out = Fields(output).combineOutput()](ExpertBuffer& own) { own.finishCombine(out, streamAt(stream)); });
      });
}

}  // namespace

void bindExperts(nb::module_& module) {
  using Self = const BoundBuffer;
  nb::class_<ExpertHandle>(module, "_ExpertHandle")
      .def_prop_ro("indices",
                   [](const ExpertHandle& self) { return reinterpret_cast<uintptr_t>(self.routing.indices); })
      .def_static("bytes_for", [](size_t tokens, size_t choices, size_t capacity) {
        return ExpertHandle::bytesFor({.tokens = tokens, .choices = choices}, capacity);
      });

  nb::class_<BoundBuffer> buffer(module, "_ExpertBuffer");
  buffer
      .def(
          "__init__",
          [](BoundBuffer* self, Caller& caller, const Numbers& numbers) {
            const ExpertOptions options = Fields(numbers).options();
            new (self) BoundBuffer{caller, std::make_shared<KeptBuffer>(
                                               caller.use([&](Team& team) { return ExpertBuffer(team, options); }))};
          },
          nb::keep_alive<1, 2>())
      .def("agree_to_grow",
           [](Self& self, const Numbers& limits, uintptr_t stream) {
             self.use([=, larger = Fields(limits).options()](ExpertBuffer& own) {
               own.agreeToGrow(larger, streamAt(stream));
             });
           })
      .def("inbox",
           [](Self& self, size_t rows) {
             const ExpertBuffer& own = self.kept->buffer;
             return Block{own.inbox(), rows * own.pitch(), self.caller.team().device(), self.kept};
           })
      .def("masks",
           [](Self& self) {
             const Team& team = self.caller.team();
             return Block{self.kept->buffer.masks(), team.size() * sizeof(uint64_t), team.device(), self.kept};
           })
      .def_prop_ro("nbytes", [](Self& self) { return self.kept->buffer.bytes(); })
      .def("check", [](Self& self) { waitFor([own = self.kept->buffer] { own.check(); }); })
      .def("refuse",
           [](Self& self, const std::string& reason) { self.use([&](ExpertBuffer& own) { own.refuse(reason); }); });
  bindCalls(buffer);

  module.def("_fail", [](Caller& caller, const std::string& reason) {
    caller.use([&](Team& team) { team.fail(team.describeRank(team.rank()) + " " + reason, ErrorCode::InvalidUsage); });
  });
  module.def("_count_routing", [](Caller& caller, const Numbers& numbers, uintptr_t stream) {
    const Fields fields(numbers);
    const Routing routing = fields.routing();
    const RoutingCounts counts{fields.get<int32_t*>("per_expert"), fields.get<int32_t*>("per_rank"),
                               fields.get<bool*>("is_on_rank")};
    caller.use([&](Team& team) { countRouting(team, routing, team.size(), counts, streamAt(stream)); });
  });
}

}  // namespace weft::python
