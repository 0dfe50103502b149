#include "frontends/nccl/session.hpp"

#include <weft/device/target.hpp>

#include "base/deadline.hpp"
#include "frontends/nccl/communicator.hpp"

namespace weft::test {

testing::AssertionResult gives(Result actual, Result expected, const std::vector<std::string>& words) {
  const std::string reason = ncclGetLastError(nullptr);
  if (actual == expected &&
      std::ranges::all_of(words, [&](const std::string& word) { return reason.find(word) != std::string::npos; })) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << ncclGetErrorString(actual) << "; the last error is: " << reason;
}

HiddenGpus::HiddenGpus() {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) visible_ = visible;
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
}

HiddenGpus::~HiddenGpus() {
  visible_ ? setenv("CUDA_VISIBLE_DEVICES", visible_->c_str(), 1) : unsetenv("CUDA_VISIBLE_DEVICES");
}

Id sharedId(const Rank& rank) {
  Id id{};
  if (rank.rank == 0) {
    EXPECT_NCCL(ncclGetUniqueId(&id));
  }
  rank.bootstrap->broadcast(&id, sizeof id, 0);
  return id;
}

std::pair<int, int> placeIn(Comm comm) {
  std::pair place{-1, -1};
  EXPECT_NCCL(ncclCommUserRank(comm, &place.first));
  EXPECT_NCCL(ncclCommCount(comm, &place.second));
  return place;
}

Result awaitState(Comm comm, bool wantsFault) {
  Result state = Result::InProgress;
  detail::Deadline(std::chrono::seconds(60)).poll([&] {
    if (ncclCommGetAsyncError(comm, &state) != Result::Success) throw std::runtime_error(ncclGetLastError(comm));
    return state != Result::InProgress && !(wantsFault && state == Result::Success);
  });
  return state;
}

void awaitCall(Comm comm) {
  nccl::Communicator::find(comm)->use([](const Team& team) {
    EXPECT_TRUE(detail::Deadline(std::chrono::seconds(60)).poll([&] { return !team.idle(); }));
  });
}

Session::Session(const Rank& rank, const Config* config) : rank_(rank), arena_(Block::plain(rank, 4 << 20)) {
  const Result started = ncclCommInitRankConfig(&comm, rank.size, sharedId(rank), rank.rank, config);
  if (started != Result::Success && started != Result::InProgress) throw std::runtime_error(ncclGetLastError(nullptr));
  EXPECT_NCCL(awaitState(comm));
  rank.bootstrap->barrier();  // A test may cause a fault next.
}

Session::~Session() {
  try {
    if (std::uncaught_exceptions() == 0) rank_.settle();
  } catch (const BaseError&) {  // NOLINT(bugprone-empty-catch): some tests kill a rank
  }
  EXPECT_NCCL(ncclCommDestroy(comm));
}

char* Session::upload(const Bytes& bytes) {
  constexpr size_t kAlignment = 16;
  const size_t offset = std::exchange(used_, used_ + detail::divideUp(bytes.size(), kAlignment) * kAlignment);
  if (used_ > arena_.size()) throw std::length_error("the session's memory is used up");
  arena_.write(bytes, offset);
  return arena_.data() + offset;
}

Bytes Session::download(void* memory, size_t bytes) const { return viewOf(rank_, memory, bytes).read(); }

std::vector<float> Session::floats(void* memory, size_t count) const {
  std::vector<float> values(count);
  std::memcpy(values.data(), download(memory, count * sizeof(float)).data(), count * sizeof(float));
  return values;
}

float Session::sum(float value, Comm over) {
  char* buffer = upload(std::vector{value});
  EXPECT_NCCL(ncclAllReduce(buffer, buffer, 1, Type::Float32, Op::Sum, over, rank_.stream));
  return floats(buffer, 1)[0];
}

Op Session::multiplyBy(float factor) const {
  Op op{};
  EXPECT_NCCL(ncclRedOpCreatePreMulSum(&op, &factor, Type::Float32, Residence::Host, comm));
  return op;
}

void runSessions(Layout layout, int count, const std::function<void(Rank&, Session&)>& body) {
  std::optional<HiddenGpus> hidden;
  if (!layout.onGpu()) hidden.emplace();
  runRanks(layout, count, [&](Rank& rank) {
    Session session(rank);
    body(rank, session);
  });
}

}  // namespace weft::test
