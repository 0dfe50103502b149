#include "experts/arguments.hpp"

#include <fmt/format.h>

#include <utility>

#include "experts/rows.hpp"

namespace weft {

size_t ExpertHandle::bytesFor(const Routing& routing, size_t capacity) {
  using namespace detail::experts;
  return sizeof(HandleHeader) + routing.tokens * routing.choices * sizeof(int32_t) + capacity * sizeof(Origin);
}

namespace detail::experts {

namespace {

constexpr uint64_t kMostRows = 1 << 30;

template <class... Values>
void require(bool holds, fmt::format_string<Values...> format, Values&&... values) {
  if (!holds) throw Error(fmt::format(format, std::forward<Values>(values)...), ErrorCode::InvalidUsage);
}

uint32_t within(uint64_t value, uint64_t least, uint64_t most, const char* name) {
  require(value >= least && value <= most, "{} must be from {} to {}, not {}", name, least, most, value);
  return static_cast<uint32_t>(value);
}

uint32_t fitting(uint64_t value, uint64_t most, const char* things) {
  require(value <= most, "it has {} {}, but the buffer was made for {}", value, things, most);
  return static_cast<uint32_t>(value);
}

size_t sizeOfIndex(DataType type) {
  require(type == DataType::Int64 || type == DataType::Int32, "indices are Int64 or Int32");
  return sizeOf(type);
}

bool isFloat(DataType type) {
  return type == DataType::BFloat16 || type == DataType::Float16 || type == DataType::Float32;
}

RoutingView viewOf(Arrays& arrays, const Routing& routing, uint32_t ranks) {
  const uint32_t choices = within(routing.choices, 1, ExpertOptions::kMostChoices, "the number of choices");
  const uint32_t tokens = within(routing.tokens, 0, kMostRows / ranks / choices, "the number of tokens");
  const uint32_t experts = within(routing.experts, 1, 1 << 20, "the number of experts");
  return {.indices = arrays.required(routing.indices, uint64_t{tokens} * choices, sizeOfIndex(routing.indexType),
                                     "the indices"),
          .indexType = routing.indexType,
          .tokens = tokens,
          .choices = choices,
          .experts = experts,
          .expertsPerRank = divideUp(experts, ranks),
          .byChoices = Divisor::of(choices),
          .byExpertsPerRank = Divisor::of(divideUp(experts, ranks))};
}

bool isAligned(const Step& step, const void* rows) { return (addressOf(rows) | step.rowBytes) % kWordBytes == 0; }

/// What both kinds of call have.
void takeShape(Step& step, Arrays& arrays, const Routing& routing, ExpertLayout layout, size_t hidden, DataType type,
               const ExpertOptions& options) {
  fitting(routing.tokens, options.tokens, "tokens");
  fitting(routing.choices, options.choices, "choices for each token");
  fitting(routing.experts, options.experts, "experts");
  within(static_cast<uint32_t>(layout), 0, static_cast<uint32_t>(ExpertLayout::InPlace), "an ExpertLayout");
  require(layout != ExpertLayout::InPlace || options.servesInPlace, "the buffer was not made to serve in place");
  require(sizeOf(type) != 0, "{} is not a DataType", static_cast<int>(type));
  step.routing = viewOf(arrays, routing, step.space.ranks);
  step.shape[ExpertField::Hidden] = step.hidden = within(hidden, 1, UINT32_MAX, "the hidden size");
  step.shape[ExpertField::Type] = static_cast<uint32_t>(step.type = type);
  step.shape[ExpertField::Layout] = static_cast<uint32_t>(step.layout = layout);
  step.shape[ExpertField::Choices] = step.routing.choices;
  step.shape[ExpertField::Experts] = step.routing.experts;
}

uint64_t choicesOf(const Step& step) { return uint64_t{step.routing.tokens} * step.routing.choices; }

uint64_t weightsOfRows(const Step& step) {
  return uint64_t{step.capacity} * (step.layout == ExpertLayout::ByExpert ? 1 : step.routing.choices);
}

uint64_t handleWordsOf(const Step& step) {
  return ExpertHandle::bytesFor({.tokens = step.routing.tokens, .choices = step.routing.choices}, step.capacity) / 4;
}

void takeCounts(DispatchStep& step, Arrays& arrays, const ExpertCounts& counts) {
  require(step.layout != ExpertLayout::InPlace || (counts.perExpert == nullptr && counts.perRank == nullptr),
          "a dispatch in place has no counts");
  step.counts = {arrays.optional(counts.perExpert, step.routing.expertsPerRank, 4, "the counts per expert"),
                 arrays.optional(counts.perRank, step.space.ranks, 4, "the counts per rank")};
}

}  // namespace

void Arrays::add(const void* data, uint64_t count, size_t size, const char* name) {
  if (count == 0) return;
  require(data != nullptr, "{} must not be null", name);
  require(addressOf(data) % size == 0, "{} must be aligned to {} bytes, unlike {}", name, size, data);
  list_.push_back({{static_cast<char*>(const_cast<void*>(data)), count * size}, name});
}

void Arrays::checkWith(const Team& team, Stream stream) const {
  const auto callOn = [&](const Range& range) {
    return TeamCall{Collective::Broadcast, range.data, range.data, range.bytes, DataType::UInt8, {}, 0, stream};
  };
  if (team.device().type != DeviceType::GPU) return;
  for (const auto& [range, name] : list_) {
    try {
      team.validate({callOn(range)});
    } catch (const Error& error) {
      require(false, "{} cannot be used: {}", name, error.what());
    }
  }
}

void takeInput(DispatchStep& step, Arrays& arrays, const DispatchInput& input, const ExpertOptions& options) {
  takeShape(step, arrays, input.routing, input.layout, input.hidden, input.type, options);
  const uint64_t tokens = step.routing.tokens;
  const bool quantizes = input.quantization != Quantization::None;
  step.quantization = input.quantization;
  step.shape[ExpertField::Quantization] = within(static_cast<uint32_t>(input.quantization), 0,
                                                 static_cast<uint32_t>(Quantization::Fp8Exponents), "a Quantization");
  require(!quantizes || isFloat(input.type), "only rows of BFloat16, Float16 or Float32 can be quantized");
  require(!quantizes || input.scaleWords == 0, "rows that are to be quantized cannot have scales already");
  require(input.scales == nullptr || input.scaleWords > 0, "it has scales, but no number of words for them");
  const uint64_t rowBytes = input.hidden * (quantizes ? 1 : sizeOf(input.type));
  step.scaleWords =
      quantizes ? scaleWordsOf(step.hidden, input.quantization) : within(input.scaleWords, 0, kMostRows, "scaleWords");
  fitting(rowBytes + uint64_t{4} * step.scaleWords, options.rowBytes, "bytes in a row");
  step.rowBytes = static_cast<uint32_t>(rowBytes);
  step.shape[ExpertField::ScaleBytes] = 4 * step.scaleWords;

  step.in =
      static_cast<const char*>(arrays.required(input.rows, tokens * input.hidden, sizeOf(input.type), "the rows"));
  step.isAligned = isAligned(step, step.in);
  step.inScales = static_cast<const char*>(arrays.required(input.scales, tokens * input.scaleWords, 4, "the scales"));
  step.inWeights = arrays.optional(input.weights, choicesOf(step), sizeof(float), "the weights");
  step.shape[ExpertField::Weights] = input.weights != nullptr || tokens == 0 ? 1 : 0;
}

void takeOutput(DispatchStep& step, Arrays& arrays, const ExpertCounts& counts) {
  arrays.beginOutputs();
  takeCounts(step, arrays, counts);
  step.onlyCounts = true;
}

void takeOutput(DispatchStep& step, Arrays& arrays, const DispatchOutput& output) {
  const Space& space = step.space;
  const uint64_t experts = step.routing.expertsPerRank;
  const uint64_t capacity = step.capacity = within(output.capacity, 0, kMostRows, "the capacity");
  step.scaleRun = within(output.scaleRun, 1, kMostRows, "scaleRun");
  step.alignment = within(output.alignment, 1, kMostRows / experts, "the alignment");
  step.rowsPerExpert = within(output.rowsPerExpert, 0, capacity / experts, "rowsPerExpert");
  step.zeroesGaps = output.zeroesGaps;
  step.keepsAllWeights = output.keepsAllWeights;
  if (step.layout == ExpertLayout::ByExpert) {
    require(output.indices == nullptr, "rows by expert have no indices");
    require(output.rowsPerExpert == 0 || (output.alignment == 1 && !output.zeroesGaps),
            "with rowsPerExpert there is no alignment, and no gap to fill");
  } else {
    require(output.alignment == 1 && !output.zeroesGaps && output.rowsPerExpert == 0 && output.ranges == nullptr,
            "only rows by expert have an alignment, gaps, rowsPerExpert or ranges");
  }
  step.waits = arrays.optional(output.waits, space.ranks, sizeof(int64_t), "the waits");

  arrays.beginOutputs();
  if (step.layout == ExpertLayout::InPlace) {
    require(output.rows == nullptr && output.scales == nullptr, "in place, the rows and scales stay in the inbox");
    require(capacity == uint64_t{space.ranks} * space.tokens, "in place, the capacity is {}, not {}",
            space.ranks * space.tokens, capacity);
  } else {
    step.out = static_cast<char*>(arrays.required(output.rows, capacity * step.rowBytes, 1, "the received rows"));
    step.isAligned &= isAligned(step, step.out);
    const uint64_t words = roundUp<uint64_t>(capacity, step.scaleRun) * step.scaleWords;
    step.outScales = static_cast<uint32_t*>(arrays.required(output.scales, words, 4, "the received scales"));
  }
  step.handle = arrays.required(output.handle, handleWordsOf(step), 4, "the handle's memory");
  step.outIndices = arrays.optional(output.indices, capacity * step.routing.choices, sizeOf(step.routing.indexType),
                                    "the received indices");
  step.outWeights = arrays.optional(output.weights, weightsOfRows(step), sizeof(float), "the received weights");
  step.wantsWeights = output.weights != nullptr;
  step.outTokens = arrays.optional(output.tokens, capacity, 4, "the rows' tokens");
  step.ranges = arrays.optional(output.ranges, experts * space.ranks * 2, 4, "the ranges");
  takeCounts(step, arrays, output.counts);
}

ExpertHandle handleOf(const DispatchStep& step) {
  const RoutingView& routing = step.routing;
  return {.memory = step.handle,
          .routing = {step.handleIndices(), routing.tokens, routing.choices, routing.experts, DataType::Int32},
          .layout = step.layout,
          .capacity = step.capacity,
          .keepsAllWeights = step.keepsAllWeights,
          .rank = static_cast<int>(step.space.rank),
          .ranks = static_cast<int>(step.space.ranks)};
}

void takeInput(CombineStep& step, Arrays& arrays, const CombineInput& input, const ExpertOptions& options) {
  const ExpertHandle& handle = input.handle;
  require(handle.memory != nullptr, "its handle is empty");
  require(std::cmp_equal(handle.rank, step.space.rank) && std::cmp_equal(handle.ranks, step.space.ranks),
          "its handle is of a dispatch on rank {} of {}, but this is rank {} of {}", handle.rank, handle.ranks,
          step.space.rank, step.space.ranks);
  takeShape(step, arrays, handle.routing, handle.layout, input.hidden, input.type, options);
  require(isFloat(input.type), "only rows of BFloat16, Float16 or Float32 can be combined");
  step.rowBytes = fitting(input.hidden * sizeOf(input.type), options.rowBytes, "bytes in a row");
  const uint64_t capacity = step.capacity = within(handle.capacity, 0, kMostRows, "the capacity");
  step.keepsAllWeights = handle.keepsAllWeights;
  step.handle = arrays.required(handle.memory, handleWordsOf(step), 4, "the handle's memory");
  step.isInPlace = handle.layout == ExpertLayout::InPlace && input.rows == nullptr;
  if (!step.isInPlace) {
    step.in =
        static_cast<const char*>(arrays.required(input.rows, capacity * input.hidden, sizeOf(input.type), "the rows"));
  }
  step.isAligned = isAligned(step, step.in);
  step.inWeights = arrays.optional(input.weights, weightsOfRows(step), sizeof(float), "the weights");
  step.shape[ExpertField::Weights] = input.weights != nullptr || capacity == 0 ? 1 : 0;
}

void takeOutput(CombineStep& step, Arrays& arrays, const CombineOutput& output) {
  const uint64_t elements = uint64_t{step.routing.tokens} * step.hidden;
  require(step.layout == ExpertLayout::ByExpert || (output.factors == nullptr && output.indices == nullptr),
          "only rows by expert take factors or indices");
  for (size_t index = 0; index < output.biases.size(); ++index) {
    step.biases[index] =
        static_cast<const char*>(arrays.optional(output.biases[index], elements, sizeOf(step.type), "a bias"));
  }
  step.factors = arrays.optional(output.factors, choicesOf(step), sizeof(float), "the factors");
  step.keptIndices = arrays.optional(output.indices, choicesOf(step), sizeOfIndex(output.indexType), "the indices");
  step.keptIndexType = output.indexType;
  step.waits = arrays.optional(output.waits, step.space.ranks, sizeof(int64_t), "the waits");

  arrays.beginOutputs();
  step.out = static_cast<char*>(arrays.required(output.rows, elements, sizeOf(step.type), "the combined rows"));
  step.isAligned &= isAligned(step, step.out) && isAligned(step, step.biases[0]) && isAligned(step, step.biases[1]);
  step.outWeights = arrays.optional(output.weights, choicesOf(step), sizeof(float), "the combined weights");
  step.wantsWeights = output.weights != nullptr;
}

CountStep countStepOf(Arrays& arrays, const Routing& routing, int ranks, const RoutingCounts& counts) {
  CountStep step{};
  step.ranks = within(ranks, 1, 1 << 20, "the number of ranks");
  step.routing = viewOf(arrays, routing, step.ranks);
  arrays.beginOutputs();
  step.counts = {arrays.optional(counts.perExpert, routing.experts, 4, "the counts per expert"),
                 arrays.optional(counts.perRank, step.ranks, 4, "the counts per rank"),
                 arrays.optional(counts.isOnRank, routing.tokens * step.ranks, 1, "isOnRank")};
  arrays.listOutputs(step.outputs);
  return step;
}

}  // namespace detail::experts

}  // namespace weft
