#include <rapidcheck.h>

#include "base/serialization.hpp"
#include "support/ranks.hpp"

namespace weft::test {
namespace {

using detail::Bytes;
using detail::Descriptor;

TEST(Wire, ASealedBodyComesBackWholeOrNotAtAll) {
  EXPECT_TRUE(rc::check([](const Bytes& body, size_t place, uint8_t bit) {
    const Bytes sealed = seal(Descriptor::Memory, body);
    RC_ASSERT(std::ranges::equal(unseal(Descriptor::Memory, sealed).rest(), body));

    place %= sealed.size();
    RC_ASSERT_THROWS_AS(unseal(Descriptor::Memory, std::span(sealed).first(place)), Error);
    Bytes damaged = sealed;
    damaged[place] = static_cast<char>(damaged[place] ^ 1 << bit % 8);
    RC_ASSERT_THROWS_AS(unseal(Descriptor::Memory, damaged), Error);
  }));
}

TEST(Wire, ALengthIsCheckedBeforeItIsUsed) {
  const Bytes claim = detail::Writer().put(uint32_t{0xffffffff}).take();
  EXPECT_FAILS(detail::Reader(claim, "note").getString(), "note", "cut short");
}

TEST(Errors, CarryTheirCodes) {
  const Error error("late", ErrorCode::Timeout);
  EXPECT_EQ(error.getErrorCode(), ErrorCode::Timeout);
  EXPECT_EQ(static_cast<const BaseError&>(error).getErrorCode(), static_cast<int>(ErrorCode::Timeout));
  EXPECT_EQ(errorToString(ErrorCode::SystemError), "SystemError");
  EXPECT_EQ(errorToString(ErrorCode::ExecutorError), "ExecutorError");
  EXPECT_STREQ(SysError("could not open", ENOENT).what(), "could not open: No such file or directory");
  EXPECT_EQ(CudaError("", 2).getErrorCode() + CuError("", 3).getErrorCode() + IbError("", 4).getErrorCode(), 9);
}

}  // namespace
}  // namespace weft::test
