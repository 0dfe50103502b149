#pragma once

// NCCL's configuration files: `NCCL_CONF_FILE` or else `~/.nccl.conf`, and then `/etc/nccl.conf`.

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

struct NcclConf {
  /// Adds a file's lines of the form `NAME=value`. As in NCCL, a name keeps its first value.
  void add(std::string_view contents, const std::string& path);

  std::map<std::string, std::string> values;
  /// The files and lines that could not be read, each as a sentence.
  std::vector<std::string> problems;
};

/// Each file is read once. The result lives as long as the process.
const NcclConf& ncclConf();

}  // namespace weft::detail
