#include "experts/layer.hpp"

#include <cmath>
#include <random>
#include <span>

#include "support/oracle.hpp"

namespace weft::test {

namespace {

constexpr char kUntouched = 0x5a;

enum Draw : uint64_t { kIndices, kRows, kScales, kWeights, kAnswers, kReturned, kBiases };

std::minstd_rand randomFor(uint64_t seed, std::initializer_list<uint64_t> name) {
  for (const uint64_t part : name) seed = (seed ^ seed >> 29U ^ part) * 0x9e3779b97f4a7c15 + 1;
  return std::minstd_rand(seed >> 33U);
}

void append(Bytes& bytes, const Bytes& more) { bytes.insert(bytes.end(), more.begin(), more.end()); }

void overwrite(Bytes& bytes, size_t offset, const Bytes& part) {
  std::ranges::copy(part, bytes.begin() + static_cast<ptrdiff_t>(offset));
}

Bytes indicesOf(const std::vector<int64_t>& indices, DataType type) {
  return type == DataType::Int64 ? bytesOf(indices) : bytesOf(std::vector<int32_t>(indices.begin(), indices.end()));
}

std::pair<Bytes, Bytes> quantizeSlowly(std::vector<double> values, Quantization quantization) {
  Bytes scales;
  for (size_t first = 0; first < values.size(); first += 128) {
    const std::span group = std::span(values).subspan(first, std::min<size_t>(128, values.size() - first));
    float largest = 1e-4F;
    for (const double value : group) largest = std::max(largest, static_cast<float>(std::abs(value)));
    float scale = largest * (1.0F / 448);
    const int exponent = static_cast<int>(std::ceil(std::log2(static_cast<double>(scale))));
    const float factor = quantization == Quantization::Fp8 ? 448 / largest : std::ldexp(1.0F, -exponent);
    if (quantization != Quantization::Fp8) scale = std::ldexp(1.0F, exponent);
    for (double& value : group) value = static_cast<float>(value) * factor;
    append(scales, quantization == Quantization::Fp8Exponents ? Bytes{static_cast<char>(exponent + 127)}
                                                              : bytesOf<float>({scale}));
  }
  scales.resize((scales.size() + 3) / 4 * 4);
  return {floatsOf(values, DataType::Float8E4M3), scales};
}

}  // namespace

LayerShape randomShape(uint64_t seed, int ranks, const ExpertOptions& options) {
  std::minstd_rand random = randomFor(seed, {});
  const auto oneOf = [&]<class T>(std::initializer_list<T> values) { return values.begin()[random() % values.size()]; };
  LayerShape shape{.seed = seed};
  for (int rank = 0; rank < ranks; ++rank)
    shape.tokens.push_back(oneOf({size_t{0}, size_t{1}, options.tokens / 2, options.tokens, options.tokens}));
  shape.hidden = oneOf({1, 13, 128, 300, 1024});
  shape.choices = 1 + random() % options.choices;
  shape.experts = 1 + random() % options.experts;
  shape.layout = static_cast<ExpertLayout>(seed % (options.servesInPlace ? 3 : 2));
  shape.type = oneOf({DataType::Float32, DataType::BFloat16, DataType::Float16});
  if (random() % 2 == 0) shape.quantization = static_cast<Quantization>(random() % 4);
  if (shape.quantization == Quantization::None) shape.scaleWords = oneOf({0, 0, 3});
  shape.indexType = oneOf({DataType::Int64, DataType::Int32});
  if (random() % 5 == 0) shape.spread = oneOf({LayerShape::Spread::OneExpert, LayerShape::Spread::None});
  if (shape.layout == ExpertLayout::ByExpert) {
    shape.alignment = oneOf({1, 4});
    if (random() % 3 == 0 && shape.alignment == 1) shape.rowsPerExpert = ranks * options.tokens * shape.choices;
  }
  shape.scaleRun = oneOf({1, 8});
  shape.spareRows = oneOf({0, 5});
  shape.biases = random() % 3;
  shape.keepsAllWeights = random() % 2 == 0;
  shape.returnsWeights = random() % 2 == 0;
  shape.answersInInbox = random() % 4 != 0;
  shape.isSkewed = random() % 4 == 0;
  return shape;
}

Layer::Layer(const Rank& self, const ExpertBuffer& buffer, const ExpertOptions& options, LayerShape shape)
    : finish([&self] { self.finish(); }),
      self_(self),
      buffer_(buffer),
      options_(options),
      shape_(std::move(shape)),
      perRank_((shape_.experts + self.size - 1) / self.size) {
  listRows();
  makeInputs();
  makeOutputs();
}

int64_t Layer::indexOf(int rank, size_t token, size_t choice) const {
  if (shape_.spread == LayerShape::Spread::None) return -1;
  if (shape_.spread == LayerShape::Spread::OneExpert) return static_cast<int64_t>(shape_.experts) - 1;
  return static_cast<int64_t>(randomFor(shape_.seed, {kIndices, static_cast<uint64_t>(rank), token, choice})() %
                              (shape_.experts + 1)) -
         1;
}

int Layer::rankOf(int64_t index) const {
  const int rank = index < 0 ? -1 : static_cast<int>(index / perRank_);
  return rank == shape_.absent ? -1 : rank;
}

std::vector<double> Layer::valuesOf(std::initializer_list<uint64_t> name, size_t count, DataType type) const {
  std::minstd_rand random = randomFor(shape_.seed, name);
  const int bits = type == DataType::Float32 ? 23 : 7;
  std::vector<double> values(count);
  for (double& value : values) {
    const int exponent = static_cast<int>(random() % 12) - 8 - bits;
    const auto significand = static_cast<double>(random() % (1U << bits) + (1U << bits));
    value = std::ldexp(random() % 4 < 2 ? significand : -significand, exponent);
  }
  return values;
}

std::vector<double> Layer::weightsOf(int rank, size_t token) const {
  return valuesOf({kWeights, static_cast<uint64_t>(rank), token}, shape_.choices, DataType::Float32);
}

std::vector<double> Layer::answerOf(int rank, int sender, size_t token, size_t choice) const {
  return valuesOf({kAnswers, static_cast<uint64_t>(rank), static_cast<uint64_t>(sender), token, choice}, shape_.hidden,
                  shape_.type);
}

std::vector<double> Layer::returnedOf(int rank, int sender, size_t token, size_t choice) const {
  return valuesOf({kReturned, static_cast<uint64_t>(rank), static_cast<uint64_t>(sender), token, choice},
                  shape_.layout == ExpertLayout::ByExpert ? 1 : shape_.choices, DataType::Float32);
}

std::pair<Bytes, Bytes> Layer::sentRow(int rank, size_t token) const {
  const std::vector<double> values = valuesOf({kRows, static_cast<uint64_t>(rank), token}, shape_.hidden, shape_.type);
  if (shape_.quantization != Quantization::None) return quantizeSlowly(values, shape_.quantization);
  return {floatsOf(values, shape_.type),
          floatsOf(valuesOf({kScales, static_cast<uint64_t>(rank), token}, shape_.scaleWords, DataType::Float32),
                   DataType::Float32)};
}

void Layer::listRows() {
  const bool isByExpert = shape_.layout == ExpertLayout::ByExpert;
  perSender_.resize(self_.size);
  for (int sender = 0; sender < self_.size; ++sender) {
    for (size_t token = 0; token < shape_.tokens[sender] && sender != shape_.absent; ++token) {
      size_t choice = 0;
      while (choice < shape_.choices && rankOf(indexOf(sender, token, choice)) != self_.rank) ++choice;
      if (choice == shape_.choices) continue;
      ++perSender_[sender];
      const size_t row = shape_.layout == ExpertLayout::InPlace ? sender * options_.tokens + token : capacity_;
      if (!isByExpert) rows_.push_back({row, sender, token, choice});
      capacity_ = rows_.size();
    }
  }
  for (size_t expert = 0; expert < perRank_; ++expert) {
    int32_t count = 0;
    if (shape_.rowsPerExpert > 0) capacity_ = expert * shape_.rowsPerExpert;
    for (int sender = 0; sender < self_.size; ++sender) {
      const int32_t start = count;
      for (size_t at = 0; at < shape_.tokens[sender] * shape_.choices && sender != shape_.absent; ++at) {
        const Row row{capacity_, sender, at / shape_.choices, at % shape_.choices};
        if (std::cmp_not_equal(indexOf(sender, row.token, row.choice), self_.rank * perRank_ + expert)) continue;
        ++count;
        if (!isByExpert) continue;
        rows_.push_back(row);
        ++capacity_;
      }
      ranges_.insert(ranges_.end(), {count - start, start});
    }
    perExpert_.push_back(count);
    while (capacity_ % shape_.alignment != 0) gaps_.push_back(capacity_++);
  }
  capacity_ = shape_.layout == ExpertLayout::InPlace ? self_.size * options_.tokens
              : shape_.rowsPerExpert > 0             ? perRank_ * shape_.rowsPerExpert
                                                     : capacity_ + shape_.spareRows;
}

char* Layer::array(const Bytes& content, size_t skew) {
  if (content.empty()) return nullptr;
  char* data = memory_.emplace_back(Block::forCalls(self_, content.size() + skew)).data() + skew;
  arrays_.emplace(data, viewOf(self_, data, content.size())).first->second.write(content);
  return data;
}

void Layer::makeInputs() {
  const size_t tokens = shape_.tokens[self_.rank];
  const auto rank = static_cast<uint64_t>(self_.rank);
  std::vector<int64_t> indices;
  Bytes rows;
  Bytes scales;
  Bytes weights;
  std::array<Bytes, 2> biases;
  for (size_t token = 0; token < tokens; ++token) {
    for (size_t choice = 0; choice < shape_.choices; ++choice) indices.push_back(indexOf(self_.rank, token, choice));
    append(rows, floatsOf(valuesOf({kRows, rank, token}, shape_.hidden, shape_.type), shape_.type));
    if (shape_.scaleWords > 0) append(scales, sentRow(self_.rank, token).second);
    append(weights, floatsOf(weightsOf(self_.rank, token), DataType::Float32));
    for (size_t bias = 0; bias < shape_.biases; ++bias) {
      append(biases.at(bias),
             floatsOf(valuesOf({kBiases, rank, token, bias}, shape_.hidden, shape_.type), shape_.type));
    }
  }
  dispatchInput = {.routing = {array(indicesOf(indices, shape_.indexType)), tokens, shape_.choices, shape_.experts,
                               shape_.indexType},
                   .rows = array(rows, shape_.isSkewed ? sizeOf(shape_.type) : 0),
                   .hidden = shape_.hidden,
                   .type = shape_.type,
                   .layout = shape_.layout,
                   .weights = reinterpret_cast<float*>(array(weights)),
                   .quantization = shape_.quantization,
                   .scales = array(scales),
                   .scaleWords = shape_.scaleWords};
  combineOutput.biases = {array(biases[0]), array(biases[1])};
  if (shape_.layout == ExpertLayout::ByExpert) combineOutput.factors = dispatchInput.weights;
}

void Layer::makeOutputs() {
  const bool isByExpert = shape_.layout == ExpertLayout::ByExpert;
  const bool isInPlace = shape_.layout == ExpertLayout::InPlace;
  const auto blank = [&](size_t bytes, size_t skew = 0) { return array(Bytes(bytes, kUntouched), skew); };
  const auto words = [&](size_t count) { return reinterpret_cast<int32_t*>(blank(4 * count)); };
  const auto [row, scales] = sentRow(0, 0);
  const size_t skew = shape_.isSkewed ? sizeOf(shape_.type) : 0;
  const size_t runs = (capacity_ + shape_.scaleRun - 1) / shape_.scaleRun;
  dispatchOutput = {.rows = isInPlace ? nullptr : blank(capacity_ * row.size(), skew),
                    .capacity = capacity_,
                    .handle = blank(ExpertHandle::bytesFor(dispatchInput.routing, capacity_)),
                    .indices = isByExpert ? nullptr : blank(capacity_ * shape_.choices * sizeOf(shape_.indexType)),
                    .weights = reinterpret_cast<float*>(words(capacity_ * (isByExpert ? 1 : shape_.choices))),
                    .keepsAllWeights = shape_.keepsAllWeights,
                    .scales = isInPlace ? nullptr : blank(runs * shape_.scaleRun * scales.size()),
                    .scaleRun = shape_.scaleRun,
                    .tokens = words(capacity_),
                    .counts = isInPlace ? ExpertCounts{} : ExpertCounts{words(perRank_), words(self_.size)},
                    .alignment = shape_.alignment,
                    .zeroesGaps = shape_.alignment > 1,
                    .rowsPerExpert = shape_.rowsPerExpert,
                    .ranges = isByExpert ? words(ranges_.size()) : nullptr};
  const size_t tokens = shape_.tokens[self_.rank];
  combineOutput.rows = blank(tokens * shape_.hidden * sizeOf(shape_.type), skew);
  if (shape_.returnsWeights) combineOutput.weights = reinterpret_cast<float*>(words(tokens * shape_.choices));
}

void Layer::expectDispatched(const ExpertHandle& handle) {
  finish();
  EXPECT_EQ(handle.capacity, capacity_);
  const DispatchOutput& output = dispatchOutput;
  const bool isByExpert = shape_.layout == ExpertLayout::ByExpert;
  const size_t width = isByExpert ? 1 : shape_.choices;
  const auto sizeAt = [&](const void* array) { return array != nullptr ? arrays_.at(array).size() : 0; };
  Bytes rows(sizeAt(output.rows), kUntouched);
  Bytes scales(sizeAt(output.scales), kUntouched);
  Bytes weights(sizeAt(output.weights), isByExpert ? kUntouched : char{0});
  Bytes tokens(sizeAt(output.tokens), kUntouched);
  std::vector<int64_t> indices(isByExpert ? 0 : capacity_ * width, -1);
  const auto place = [&](size_t row, const Bytes& bytes, const Bytes& words) {
    overwrite(rows, row * bytes.size(), bytes);
    const size_t run = shape_.scaleRun;
    for (size_t word = 0; word < words.size() / 4; ++word) {
      overwrite(scales, 4 * ((row / run * words.size() / 4 + word) * run + row % run), slice(words, 4 * word, 4));
    }
  };
  for (const auto& [row, sender, token, choice] : rows_) {
    const auto [bytes, words] = sentRow(sender, token);
    if (shape_.layout == ExpertLayout::InPlace) {
      const Block there = viewOf(self_, static_cast<char*>(buffer_.inbox()) + row * buffer_.pitch(), buffer_.pitch());
      EXPECT_TRUE(sameBytes(there.read(0, bytes.size()), bytes));
      EXPECT_TRUE(words.empty() || there.read((bytes.size() + 3) / 4 * 4, words.size()) == words);
    } else {
      place(row, bytes, words);
    }
    overwrite(tokens, 4 * row, bytesOf<int32_t>({static_cast<int32_t>(token)}));
    for (size_t k = 0; k < width; ++k) {
      const int64_t index = indexOf(sender, token, isByExpert ? choice : k);
      const bool isHere = rankOf(index) == self_.rank;
      if (isHere && !isByExpert) indices[row * width + k] = index - static_cast<int64_t>(self_.rank * perRank_);
      if (!isHere && !shape_.keepsAllWeights) continue;
      overwrite(weights, 4 * (row * width + k),
                floatsOf({weightsOf(sender, token)[isByExpert ? choice : k]}, DataType::Float32));
    }
  }
  for (const size_t row : gaps_) {
    place(row, Bytes(sentRow(0, 0).first.size()), Bytes(sentRow(0, 0).second.size()));
    overwrite(weights, 4 * row, Bytes(4));
  }
  const std::map<std::string, std::pair<const void*, Bytes>> expected{
      {"rows", {output.rows, rows}},
      {"scales", {output.scales, scales}},
      {"weights", {output.weights, weights}},
      {"tokens", {output.tokens, tokens}},
      {"indices", {output.indices, indicesOf(indices, shape_.indexType)}},
      {"perExpert", {output.counts.perExpert, bytesOf(perExpert_)}},
      {"perRank", {output.counts.perRank, bytesOf(perSender_)}},
      {"ranges", {output.ranges, bytesOf(ranges_)}}};
  for (const auto& [name, each] : expected) {
    if (each.first == nullptr) continue;
    EXPECT_TRUE(sameBytes(read(each.first), each.second))
        << name << " of seed " << shape_.seed << " on rank " << self_.rank;
  }
}

void Layer::answer(const ExpertHandle& handle) {
  const bool isByExpert = shape_.layout == ExpertLayout::ByExpert;
  const bool isInInbox =
      shape_.layout == ExpertLayout::InPlace && shape_.answersInInbox != (self_.rank == 1 && shape_.seed % 2 == 0);
  const size_t rowBytes = shape_.hidden * sizeOf(shape_.type);
  Bytes answers(isInInbox ? 0 : capacity_ * rowBytes);
  Bytes weights(shape_.returnsWeights ? 4 * capacity_ * (isByExpert ? 1 : shape_.choices) : 0);
  for (const auto& [row, sender, token, choice] : rows_) {
    const Bytes bytes = floatsOf(answerOf(self_.rank, sender, token, choice), shape_.type);
    if (isInInbox) {
      viewOf(self_, static_cast<char*>(buffer_.inbox()) + row * buffer_.pitch(), rowBytes).write(bytes);
    } else {
      overwrite(answers, row * rowBytes, bytes);
    }
    const Bytes returned = floatsOf(returnedOf(self_.rank, sender, token, choice), DataType::Float32);
    if (shape_.returnsWeights) overwrite(weights, row * returned.size(), returned);
  }
  combineInput = {handle, array(answers, shape_.isSkewed ? sizeOf(shape_.type) : 0), shape_.hidden, shape_.type,
                  reinterpret_cast<float*>(array(weights))};
}

void Layer::expectCombined() const {
  finish();
  const bool isByExpert = shape_.layout == ExpertLayout::ByExpert;
  Bytes rows;
  Bytes weights;
  for (size_t token = 0; token < shape_.tokens[self_.rank]; ++token) {
    std::vector<float> sums(shape_.hidden);
    std::vector<float> returned(shape_.choices);
    const auto add = [&](const std::vector<double>& values, double factor) {
      // In `double` the product is exact, so that no compiler can fuse it with the sum.
      for (size_t i = 0; i < sums.size(); ++i) sums[i] += static_cast<float>(factor * values[i]);
    };
    for (size_t bias = 0; bias < shape_.biases; ++bias) {
      add(valuesOf({kBiases, static_cast<uint64_t>(self_.rank), token, bias}, shape_.hidden, shape_.type), 1);
    }
    std::map<int, size_t> firstChoices;
    for (size_t choice = 0; choice < shape_.choices; ++choice) {
      const int rank = rankOf(indexOf(self_.rank, token, choice));
      if (rank < 0) continue;
      const size_t first = firstChoices.emplace(rank, choice).first->second;
      if (isByExpert) {
        add(answerOf(rank, self_.rank, token, choice), weightsOf(self_.rank, token)[choice]);
        returned[choice] = static_cast<float>(returnedOf(rank, self_.rank, token, choice).front());
      } else if (shape_.keepsAllWeights) {
        returned[choice] = static_cast<float>(returnedOf(rank, self_.rank, token, first)[choice]);
      }
    }
    for (const auto& [rank, first] : isByExpert ? decltype(firstChoices)() : firstChoices) {
      add(answerOf(rank, self_.rank, token, first), 1);
      for (size_t choice = 0; choice < shape_.choices && !shape_.keepsAllWeights; ++choice) {
        returned[choice] += static_cast<float>(returnedOf(rank, self_.rank, token, first)[choice]);
      }
    }
    append(rows, floatsOf({sums.begin(), sums.end()}, shape_.type));
    append(weights, bytesOf(returned));
  }
  if (rows.empty()) return;
  EXPECT_TRUE(sameBytes(read(combineOutput.rows), rows)) << "seed " << shape_.seed << " on rank " << self_.rank;
  EXPECT_TRUE(!shape_.returnsWeights || sameBytes(read(combineOutput.weights), weights)) << "seed " << shape_.seed;
}

void Layer::expectRight(bool isInHalves) {
  if (isInHalves) buffer_.startDispatch(dispatchInput, self_.stream);
  if (isInHalves && shape_.layout != ExpertLayout::InPlace) {
    buffer_.countDispatch(dispatchOutput.counts, self_.stream);
    finish();
    EXPECT_TRUE(sameBytes(read(dispatchOutput.counts.perExpert), bytesOf(perExpert_)));
  }
  const ExpertHandle handle = isInHalves ? buffer_.finishDispatch(dispatchOutput, self_.stream)
                                         : buffer_.dispatch(dispatchInput, dispatchOutput, self_.stream);
  expectDispatched(handle);
  answer(handle);
  if (isInHalves) {
    buffer_.startCombine(combineInput, self_.stream);
    buffer_.finishCombine(combineOutput, self_.stream);
  } else {
    buffer_.combine(combineInput, combineOutput, self_.stream);
  }
  expectCombined();
}

}  // namespace weft::test
