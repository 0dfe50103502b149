#pragma once

// All that the backend needs of Python. Only module.cpp includes its headers, which keeps the rest quick to compile.

#include <exception>
#include <functional>

namespace weft::pytorch {

/// Runs Python's signal handlers, if this is the thread that may. Returns what one has raised.
std::exception_ptr runSignalHandlers() noexcept;
/// For waiting on a thread that may need the GIL, as one that drops a tensor does.
void withoutGil(const std::function<void()>& wait);

}  // namespace weft::pytorch
