#pragma once

// One layer of a mixture of experts, whose calls are checked against the slow and obvious way.

#include <map>
#include <weft/experts.hpp>

#include "heap/cases.hpp"

namespace weft::test {

struct LayerShape {
  enum class Spread { Even, OneExpert, None };

  std::vector<size_t> tokens;  ///< Of each rank.
  size_t hidden = 24;
  size_t choices = 3;
  size_t experts = 7;
  ExpertLayout layout = ExpertLayout::ByToken;
  DataType type = DataType::Float32;
  Quantization quantization = Quantization::None;
  size_t scaleWords = 0;
  DataType indexType = DataType::Int64;
  Spread spread = Spread::Even;
  size_t alignment = 1;
  size_t rowsPerExpert = 0;
  size_t scaleRun = 1;
  size_t spareRows = 0;
  size_t biases = 0;
  bool keepsAllWeights = false;
  bool returnsWeights = true;
  bool answersInInbox = true;  ///< In place.
  bool isSkewed = false;       ///< The rows lie one element past an aligned address.
  uint64_t seed = 1;
  int absent = -1;  ///< A rank that the others have masked.
};

/// A shape of any kind that fits the options.
LayerShape randomShape(uint64_t seed, int ranks, const ExpertOptions& options);

class Layer {
 public:
  Layer(const Rank& self, const ExpertBuffer& buffer, const ExpertOptions& options, LayerShape shape);

  void expectDispatched(const ExpertHandle& handle);
  /// Writes the experts' answers, and completes `combineInput`.
  void answer(const ExpertHandle& handle);
  void expectCombined() const;
  /// All of it, as whole calls or in halves.
  void expectRight(bool isInHalves = false);

  Bytes read(const void* array) const { return arrays_.at(array).read(); }

  /// Waits for the calls.
  std::function<void()> finish;
  DispatchInput dispatchInput;
  DispatchOutput dispatchOutput;
  CombineInput combineInput;
  CombineOutput combineOutput;

 private:
  struct Row {
    size_t row;
    int sender;
    size_t token;
    size_t choice;
  };

  int64_t indexOf(int rank, size_t token, size_t choice) const;
  int rankOf(int64_t index) const;
  /// Those of `count` values, which the type holds exactly.
  std::vector<double> valuesOf(std::initializer_list<uint64_t> name, size_t count, DataType type) const;
  std::vector<double> weightsOf(int rank, size_t token) const;
  std::vector<double> answerOf(int rank, int sender, size_t token, size_t choice) const;
  std::vector<double> returnedOf(int rank, int sender, size_t token, size_t choice) const;
  /// The row and its scales, as they arrive.
  std::pair<Bytes, Bytes> sentRow(int rank, size_t token) const;
  void listRows();
  void makeInputs();
  void makeOutputs();
  char* array(const Bytes& content, size_t skew = 0);

  const Rank& self_;
  ExpertBuffer buffer_;
  const ExpertOptions options_;
  const LayerShape shape_;
  const size_t perRank_;
  std::vector<Row> rows_;
  std::vector<size_t> gaps_;
  size_t capacity_ = 0;
  std::vector<int32_t> perExpert_, perSender_, ranges_;
  std::vector<Block> memory_;
  std::map<const void*, Block> arrays_;
};

class ExpertTest : public HeapTest {
 protected:
  static ExpertOptions optionsOf(int openCalls = 1, bool servesInPlace = false, bool masks = false) {
    return {12, 4200, 5, 11, openCalls, servesInPlace, masks, GetParam().transport};
  }
  static Team teamOf(const Rank& self, std::chrono::milliseconds timeout = std::chrono::seconds(60)) {
    return Team(self.bootstrap, {self.device, timeout});
  }
};

}  // namespace weft::test
