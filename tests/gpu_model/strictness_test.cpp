// The model refuses what CUDA does not promise, so that the tests on it mean something.

#include <weft/buffer.hpp>

#include "gpu_model/hosts.hpp"
#include "platform/cuda/driver.hpp"
#include "platform/device.hpp"

namespace weft::test {
namespace {

using detail::cuda::driver;

/// GPU 0 has NVLink to 1, and a link to 2 that drops its writes.
constexpr ModelHost kMixed{"Mixed", 3, 2, Link::NvLink, Link::Dropping};
constexpr uint64_t kValue = 42;

void storeFromFirst(void* word) { detail::copyWith({DeviceType::GPU, 0}, word, &kValue, sizeof kValue); }

void expectRejected(void* word) {
  EXPECT_FAILS(
      {
        storeFromFirst(word);
        storeFromFirst(word);
      },
      "never granted");
  EXPECT_EQ(*static_cast<uint64_t*>(word), 0);
}

TEST(DriverModel, RejectsAMappingThatWasNotGranted) {
  runAlone([] {
    kMixed.enter(0);
    expectRejected(Buffer({DeviceType::GPU, 1}, sizeof kValue).data());
  });
}

TEST(DriverModel, RejectsAPoolThatOnlyPeerAccessWasEnabledFor) {
  runAlone([] {
    kMixed.enter(0);
    CUdeviceptr plain = 0;
    CUdeviceptr pooled = 0;
    detail::requireGpu().makeCurrent(1);
    ASSERT_EQ(WEFT_MODEL_CALL(cuMemAlloc)(&plain, sizeof kValue), CUDA_SUCCESS);
    ASSERT_EQ(WEFT_MODEL_CALL(cuMemAllocAsync)(&pooled, sizeof kValue, nullptr), CUDA_SUCCESS);
    detail::requireGpu().makeCurrent(0);
    ASSERT_EQ(driver().cuCtxEnablePeerAccess(detail::cuda::primaryContext(1), 0), CUDA_SUCCESS);
    storeFromFirst(detail::cuda::hostPointer(plain));
    EXPECT_EQ(*reinterpret_cast<uint64_t*>(detail::cuda::hostPointer(plain)), kValue);
    expectRejected(detail::cuda::hostPointer(pooled));
  });
}

TEST(DriverModel, AcceptsAMappingButDropsItsWrites) {
  runAlone([] {
    kMixed.enter(0);
    for (const int owner : {1, 2}) {
      const Buffer buffer({DeviceType::GPU, owner}, sizeof kValue);
      detail::requireGpu().grantAccess(buffer.data(), buffer.size(), 0);
      storeFromFirst(buffer.data());
      EXPECT_EQ(*static_cast<uint64_t*>(buffer.data()), owner == 1 ? kValue : 0);
    }
  });
}

}  // namespace
}  // namespace weft::test
