#pragma once

#include <functional>
#include <string>
#include <thread>

namespace weft::detail {

/// Starts one of the library's threads. It takes no signals, which are the program's business. Throws a `SysError`
/// that names the limits.
std::thread startThread(const std::string& name, std::function<void()> run);

}  // namespace weft::detail
