#pragma once

#include "frontends/nccl/api.hpp"
#include "support/oracle.hpp"

namespace weft::test {

using namespace nccl;

/// Succeeds if `actual` is `expected`, and `ncclGetLastError` has each of `words`.
testing::AssertionResult gives(Result actual, Result expected, const std::vector<std::string>& words = {});

#define EXPECT_NCCL(call) EXPECT_TRUE(::weft::test::gives(call, ::weft::nccl::Result::Success))
#define EXPECT_REFUSED(call, result, ...) \
  EXPECT_TRUE(::weft::test::gives(call, ::weft::nccl::Result::result, {__VA_ARGS__}))

/// Keeps communicators on the CPU where there is a GPU, in the processes that are started meanwhile.
class HiddenGpus {
 public:
  HiddenGpus();
  ~HiddenGpus();
  HiddenGpus(const HiddenGpus&) = delete;
  HiddenGpus& operator=(const HiddenGpus&) = delete;

 private:
  std::optional<std::string> visible_;
};

class NcclTest : public LayoutTest {
 protected:
  void SetUp() override {
    LayoutTest::SetUp();
    if (!GetParam().onGpu()) hidden_.emplace();
  }

 private:
  std::optional<HiddenGpus> hidden_;
};

/// Collective.
Id sharedId(const Rank& rank);
/// The rank and the size.
std::pair<int, int> placeIn(Comm comm);
/// The first state that is not "in progress", or with `wantsFault` not success either.
Result awaitState(Comm comm, bool wantsFault = false);
/// Until another thread has started a call.
void awaitCall(Comm comm);

/// A rank's communicator, and its buffers. Making and dropping it are collective.
class Session {
 public:
  explicit Session(const Rank& rank, const Config* config = nullptr);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// They stay until the end, because freeing GPU memory would wait for the kernels of ranks in the same process.
  char* upload(const Bytes& bytes);
  char* upload(const std::vector<float>& values) { return upload(bytesOf(values)); }
  Bytes download(void* memory, size_t bytes) const;
  std::vector<float> floats(void* memory, size_t count) const;
  /// The sum of `value` over the ranks of `over`.
  float sum(float value, Comm over);
  /// A pre-multiplied sum of floats.
  Op multiplyBy(float factor) const;

  Comm comm = nullptr;

 private:
  const Rank& rank_;
  Block arena_;
  size_t used_ = 0;
};

void runSessions(Layout layout, int count, const std::function<void(Rank&, Session&)>& body);

}  // namespace weft::test
