#include <stdexcept>

#include "support/gpu.hpp"

namespace weft::test::gpu {

namespace {

[[noreturn]] void unavailable() { throw std::logic_error("this build has no CUDA"); }

}  // namespace

int count() { return 0; }
int current() { unavailable(); }
std::shared_ptr<detail::StreamObject> openStream(int /*device*/) { unavailable(); }
Stream perThreadStream() { unavailable(); }
void synchronize(Stream /*stream*/) { unavailable(); }
void order(Stream /*stream*/, Stream /*earlier*/) { unavailable(); }
void copy(void* /*dst*/, const void* /*src*/, size_t /*bytes*/, Stream /*stream*/) { unavailable(); }
void reset() { unavailable(); }
size_t freeBytes() { unavailable(); }
std::shared_ptr<char> allocate(Allocator /*allocator*/, size_t /*bytes*/) { unavailable(); }
std::shared_ptr<char> allocateIn(Stream /*stream*/, size_t /*bytes*/) { unavailable(); }
std::function<void()> capture(Stream /*stream*/, const std::function<void()>& /*work*/, bool /*global*/) {
  unavailable();
}

}  // namespace weft::test::gpu
