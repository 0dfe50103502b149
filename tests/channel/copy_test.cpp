#include <numeric>
#include <weft/device/copy.hpp>

#include "support/ranks.hpp"

namespace weft::test {
namespace {

TEST(CpuCopies, AreExactWhereTheyAreCutIntoPieces) {
  std::vector<uint32_t> words((16 << 18) + 2);
  std::iota(words.begin(), words.end(), 1);
  const char* source = reinterpret_cast<const char*>(words.data()) + 3;
  for (const uint64_t bytes : {256 << 10, (256 << 10) + 1, (1 << 20) - 1, 16 << 20, (16 << 20) + 1}) {
    for (const uint32_t threads : {1, 3}) {
      std::string target(bytes + 2, '-');
      for (uint32_t thread = 0; thread < threads; ++thread) weft::copy(&target[1], source, bytes, thread, threads);
      EXPECT_TRUE(target == "-" + std::string(source, bytes) + "-") << bytes << " bytes by " << threads << " threads";
    }
  }
}

}  // namespace
}  // namespace weft::test
