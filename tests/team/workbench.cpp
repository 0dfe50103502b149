#include "team/workbench.hpp"

namespace weft::test {

namespace {

constexpr size_t kMargin = 64;
/// Large inputs repeat a stretch of this many elements, a prime, so that the oracle has little to do.
constexpr size_t kPeriod = 1021;
constexpr char kFiller = 0x5a;

/// Writes `bytes` of an endless repetition of `stretch`, from its byte `offset` on.
void repeatInto(char* target, size_t bytes, const Bytes& stretch, size_t offset = 0) {
  for (size_t done = 0; done < bytes;) {
    const size_t phase = (offset + done) % stretch.size();
    const size_t length = std::min(bytes - done, stretch.size() - phase);
    std::memcpy(target + done, &stretch[phase], length);
    done += length;
  }
}

/// Moves the problems' buffers apart, and returns the bytes that they take together.
size_t spreadOut(std::vector<Problem>& problems, int ranks) {
  size_t used = 0;
  for (Problem& problem : problems) {
    problem.inOffset += used;
    problem.outOffset += used;
    used += (problem.widest(ranks) * sizeOf(problem.type) / kMargin + 5) * kMargin;
  }
  return used;
}

}  // namespace

/// Where a rank's buffers lie, in bytes. The offsets count from the start of the output's frame.
struct Workbench::Places {
  Places(const Problem& problem, const Rank& rank)
      : role(problem, rank.rank, rank.size), width(sizeOf(problem.type)), inBytes(role.inCount * width) {
    const size_t outBytes = role.outCount * width;
    frameBytes = 2 * kMargin + (problem.inPlace ? std::max(inBytes, outBytes) : outBytes);
    if (!problem.inPlace || inBytes == outBytes || std::min(inBytes, outBytes) == 0) return;
    (inBytes < outBytes ? inAt : outAt) += rank.rank * problem.count * width;
  }

  Role role;
  size_t width;
  size_t inBytes;
  size_t frameBytes;
  size_t inAt = kMargin;  ///< If it is in place.
  size_t outAt = kMargin;
};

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

Bytes Workbench::stretchOf(const Problem& problem, int rank) const {
  if (rank == Role::kReduction) {
    std::vector<Bytes> inputs(rank_.size);
    for (int each = 0; each < rank_.size; ++each) {
      inputs[each] = stretchOf(problem, each);
      const std::optional<uint64_t> bits = scalarOf(problem, each);
      if (!bits) continue;
      Bytes scalars(inputs[each].size());
      repeatInto(scalars.data(), scalars.size(), slice(bytesOf<uint64_t>({*bits}), 0, sizeOf(problem.type)));
      inputs[each] = reduceSlowly({inputs[each], scalars}, problem.type, ReduceOp::Product);
    }
    return reduceSlowly(inputs, problem.type, problem.op, rank_.hosts);
  }
  const size_t count = std::min(problem.widest(rank_.size), kPeriod);
  const uint64_t seed = problem.seed * rank_.size + rank;
  return problem.reduces() ? sampleInput(count, problem.type, seed) : noise(count * sizeOf(problem.type), seed);
}

const Bytes& Workbench::inputOf(const Problem& problem, const Places& places) const {
  draft_.resize(places.inBytes);
  repeatInto(draft_.data(), draft_.size(), stretchOf(problem, rank_.rank));
  return draft_;
}

const Bytes& Workbench::frameOf(const Problem& problem, const Places& places, Outcome outcome) const {
  draft_.assign(places.frameBytes, kFiller);
  if (problem.inPlace) repeatInto(&draft_[places.inAt], places.inBytes, stretchOf(problem, rank_.rank));
  for (const Role::Piece& piece : places.role.pieces) {
    char* target = &draft_[places.outAt + piece.at * places.width];
    const size_t bytes = piece.count * places.width;
    if (outcome == Outcome::Spoiled) std::memset(target, 0xff, bytes);
    if (outcome != Outcome::Exact) continue;
    repeatInto(target, bytes, stretchOf(problem, piece.from), piece.offset * places.width);
  }
  return draft_;
}

void Workbench::prepare(const Problem& problem) {
  const Places places(problem, rank_);
  if (std::max(problem.inOffset + places.inBytes, problem.outOffset + places.frameBytes) > blocks_[0].size()) {
    throw std::logic_error("the workbench is too small");
  }
  blocks_[1].write(frameOf(problem, places, Outcome::Untouched), problem.outOffset);
  if (!problem.inPlace) blocks_[0].write(inputOf(problem, places), problem.inOffset);
}

void Workbench::start(const Problem& problem, Stream stream) {
  const Places places(problem, rank_);
  char* frame = blocks_[1].data() + problem.outOffset;
  const char* in = problem.inPlace ? frame + places.inAt : blocks_[0].data() + problem.inOffset;
  const bool passesNull = problem.seed % 2 == 1;
  makeCall(team_, problem, passesNull && places.role.inCount == 0 ? nullptr : in,
           passesNull && places.role.outCount == 0 ? nullptr : frame + places.outAt, stream);
}

testing::AssertionResult Workbench::holds(const Block& block, size_t offset, const Bytes& expected) const {
  if (rank_.stream == nullptr && std::equal(expected.begin(), expected.end(), block.data() + offset)) {
    return testing::AssertionSuccess();
  }
  return sameBytes(block.read(offset, expected.size()), expected);
}

testing::AssertionResult Workbench::expect(const Problem& problem, Outcome outcome) const {
  const Places places(problem, rank_);
  testing::AssertionResult result = holds(blocks_[1], problem.outOffset, frameOf(problem, places, outcome));
  if (result && !problem.inPlace && !holds(blocks_[0], problem.inOffset, inputOf(problem, places))) {
    result = testing::AssertionFailure() << "the input changed";
  }
  if (result) return result;
  return result << " (the output starts at " << places.outAt << ") for " << problem << ", " << rank_.size << " ranks";
}

testing::AssertionResult Workbench::verify(const Problem& problem) {
  rank_.finish();
  team_.check();
  return expect(problem, Outcome::Exact);
}

testing::AssertionResult Workbench::solve(const Problem& problem) {
  try {
    prepare(problem);
    start(problem);
    return verify(problem);
  } catch (const BaseError&) {
    ADD_FAILURE() << "in " << problem << ", " << rank_.size << " ranks";
    throw;
  }
}

testing::AssertionResult Workbench::verifyPoisoned(const Problem& problem) const {
  return expect(problem, Outcome::Spoiled);
}

testing::AssertionResult Workbench::verifyPoisonedOrExact(const Problem& problem) const {
  return expect(problem, Outcome::Exact) ? testing::AssertionSuccess() : expect(problem, Outcome::Spoiled);
}

testing::AssertionResult Workbench::verifyUntouched(const Problem& problem) const {
  return expect(problem, Outcome::Untouched);
}

Sequence::Sequence(const Rank& rank, const Team& team, std::vector<Problem> problems, Workbench::Memory memory)
    : problems_(std::move(problems)), bench_(rank, team, spreadOut(problems_, rank.size), memory) {}

void Sequence::prepare() {
  for (Problem& problem : problems_) {
    problem.seed += problems_.size() + 1;
    bench_.prepare(problem);
  }
}

void Sequence::start(const std::function<void()>& beforeEach) {
  for (const Problem& problem : problems_) beforeEach(), bench_.start(problem);
}

testing::AssertionResult Sequence::forAll(
    const std::function<testing::AssertionResult(Workbench&, const Problem&)>& check) {
  for (size_t index = 0; index < problems_.size(); ++index) {
    testing::AssertionResult result = check(bench_, problems_[index]);
    if (!result) return result << ", number " << index << " of its sequence";
  }
  return testing::AssertionSuccess();
}

Team teamOf(const Rank& rank, int maxBlocks) {
  return Team(rank.bootstrap, {rank.device, std::chrono::seconds(rank.stream != nullptr ? 20 : 0), maxBlocks});
}

}  // namespace weft::test
