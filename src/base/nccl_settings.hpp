#pragma once

// NCCL's variables, which stand in for settings that are not given. NCCL passes over a value that it cannot read, so
// none is an error here either.

#include <map>
#include <string>
#include <string_view>
#include <vector>
#include <weft/export.hpp>

#include "base/settings.hpp"

namespace weft::detail {

// NCCL's configuration files: `NCCL_CONF_FILE` or else `~/.nccl.conf`, and then `/etc/nccl.conf`.

struct NcclConf {
  /// Adds a file's lines of the form `NAME=value`. As in NCCL, a name keeps its first value.
  void add(std::string_view contents, const std::string& path);

  std::map<std::string, std::string> values;
  /// The files and lines that could not be read, each as a sentence.
  std::vector<std::string> problems;
};

/// Each file is read once. The result lives as long as the process.
const NcclConf& ncclConf();

/// A variable of NCCL's, from the environment or else from NCCL's configuration files; empty if it is unset.
WEFT_API const char* ncclVariable(const char* name);
/// All those that Weft reads, sorted.
WEFT_API std::vector<const char*> ncclVariablesRead();

/// The variables that stand in for a setting. The first with a usable value applies.
std::vector<const char*> ncclVariablesFor(const Setting& setting);
/// Translates such a variable to a value of the setting; empty if it has no usable value.
std::string translateNcclVariable(const char* name, const Setting& setting);

/// Whether `NCCL_DEBUG` has a level at which NCCL prints its version.
bool ncclAsksForVersion();
/// `NCCL_IB_HCA`, a `NameFilter`; empty if `WEFT_HCA_DEVICES` names the NICs.
std::string ncclNicChoice();

}  // namespace weft::detail
