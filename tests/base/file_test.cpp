#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "support/ranks.hpp"

namespace weft::test {
namespace {

off_t sizeAfterWriting(int descriptor) { return write(descriptor, "x", 1) == 1 ? lseek(descriptor, 0, SEEK_END) : -1; }

TEST(File, IsDeadInAChildWhoseOwnFilesAreLeftAlone) {
  const detail::File file(memfd_create("parent", 0));
  runAlone([&] {
    EXPECT_EQ(sizeAfterWriting(file.get()), 0);
    dup2(memfd_create("child", 0), file.get());
    runAlone([&] { EXPECT_EQ(sizeAfterWriting(file.get()), 1); });
  });
  EXPECT_EQ(sizeAfterWriting(file.get()), 1);
}

}  // namespace
}  // namespace weft::test
