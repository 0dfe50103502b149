#include "collective/workbench.hpp"

namespace weft::test {

namespace {

constexpr size_t kMargin = 64;
/// Large inputs repeat a stretch of this many elements, a prime, so that the oracle has little to do.
constexpr size_t kPeriod = 1021;
constexpr char kFiller = 0x5a;

Bytes repeated(const Bytes& stretch, size_t bytes) {
  Bytes result;
  result.reserve(bytes + stretch.size());
  while (result.size() < bytes) result.insert(result.end(), stretch.begin(), stretch.end());
  result.resize(bytes);
  return result;
}

}  // namespace

Workbench::Workbench(const Rank& rank, const Team& team, size_t capacity, Memory memory) : rank_(rank), team_(team) {
  const size_t bytes = capacity + 4 * kMargin;
  for (int i = 0; i < 2; ++i) {
    blocks_.push_back(memory == Memory::Allocated ? Block::of(rank, team_.allocate(bytes)) : Block::plain(rank, bytes));
    if (memory == Memory::Registered) registrations_.push_back(team_.registerBuffer(blocks_.back().data(), bytes));
  }
  rank.settle();
}

Workbench::~Workbench() {
  // Freeing waits for all kernels of the process, so no other rank in it may have begun its next call.
  if (rank_.stream == nullptr) return;
  try {
    rank_.settle();
    registrations_.clear();
    blocks_.clear();
    rank_.settle();
  } catch (const BaseError&) {  // NOLINT(bugprone-empty-catch): a peer was killed on purpose
  }
}

Bytes Workbench::inputOf(const Problem& problem, int rank) const {
  return sampleInput(std::min(problem.count, kPeriod), problem.type, problem.seed * rank_.size + rank);
}

void Workbench::prepare(const Problem& problem) {
  blocks_[1].write(Bytes(problem.bytes() + 2 * kMargin, kFiller), problem.outOffset);
  const Bytes input = repeated(inputOf(problem, rank_.rank), problem.bytes());
  problem.inPlace ? blocks_[1].write(input, kMargin + problem.outOffset) : blocks_[0].write(input, problem.inOffset);
}

void Workbench::start(const Problem& problem, Stream stream) {
  char* out = blocks_[1].data() + kMargin + problem.outOffset;
  const char* in = problem.inPlace ? out : blocks_[0].data() + problem.inOffset;
  team_.allReduce(in, out, problem.count, problem.type, problem.op, stream);
}

testing::AssertionResult Workbench::expectOutput(const Problem& problem, const Bytes& expected) const {
  const Bytes framed = patched(Bytes(problem.bytes() + 2 * kMargin, kFiller), kMargin, expected);
  return sameBytes(blocks_[1].read(problem.outOffset, framed.size()), framed)
         << " (the output starts at " << kMargin << ") for " << problem.count << " x " << problem.type << ", "
         << problem.op << ", offsets " << problem.inOffset << " and " << problem.outOffset
         << (problem.inPlace ? ", in place" : "");
}

testing::AssertionResult Workbench::verify(const Problem& problem) {
  rank_.finish();
  team_.check();
  std::vector<Bytes> inputs(rank_.size);
  for (int rank = 0; rank < rank_.size; ++rank) inputs[rank] = inputOf(problem, rank);
  if (!problem.inPlace &&
      blocks_[0].read(problem.inOffset, problem.bytes()) != repeated(inputs[rank_.rank], problem.bytes())) {
    return testing::AssertionFailure() << "the input changed";
  }
  return expectOutput(problem, repeated(reduceSlowly(inputs, problem.type, problem.op), problem.bytes()));
}

testing::AssertionResult Workbench::solve(const Problem& problem) {
  prepare(problem);
  start(problem);
  return verify(problem);
}

testing::AssertionResult Workbench::verifySpoiled(const Problem& problem) const {
  return expectOutput(problem, Bytes(problem.bytes(), static_cast<char>(0xff)));
}

}  // namespace weft::test
