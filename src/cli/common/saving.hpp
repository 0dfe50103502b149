#pragma once

#include <functional>
#include <string>

namespace weft::cli {

/// Throws if `save` would, as far as that can be known beforehand. It leaves nothing behind.
void checkCanSave(const std::string& path);
/// Makes the missing folders above `path`.
void makeFoldersFor(const std::string& path);

/// Puts what `compose` returns in the file, all at once or not at all. A link is followed, and permissions are kept.
/// Where the file system has locks, no other `save` comes between the two, so `compose` may read the old file.
void save(const std::string& path, const std::function<std::string()>& compose);

}  // namespace weft::cli
