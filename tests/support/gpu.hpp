#pragma once

// The CUDA calls that tests make as a user's program would. Without CUDA, `count` is 0 and the rest throw.

#include <functional>
#include <memory>
#include <weft/team.hpp>

namespace weft::test::gpu {

enum class Allocator { Malloc, Pinned, Managed, Pool, Mappings };

int count();
int current();
/// Also makes the device current.
std::shared_ptr<detail::StreamObject> openStream(int device);
Stream perThreadStream();
void synchronize(Stream stream);
/// Puts later work in `stream` after what is in `earlier` now; in a capture, this forks or joins.
void order(Stream stream, Stream earlier);
void copy(void* dst, const void* src, size_t bytes, Stream stream);
size_t freeBytes();
void reset();

/// `Mappings` gives several virtual-memory mappings side by side, as PyTorch's expandable segments do.
std::shared_ptr<char> allocate(Allocator allocator, size_t bytes);
/// Allocated and freed in `stream`. In a capture it is the graph's, and nothing is behind it until a replay.
std::shared_ptr<char> allocateIn(Stream stream, size_t bytes);

/// Captures what `work` puts in `stream`, and returns a function that replays it there.
std::function<void()> capture(Stream stream, const std::function<void()>& work, bool global = false);

}  // namespace weft::test::gpu
