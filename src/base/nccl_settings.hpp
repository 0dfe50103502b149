#pragma once

// NCCL's variables, which stand in for settings that are not given. NCCL passes over a value that it cannot read, so
// none is an error here either.

#include <vector>
#include <weft/export.hpp>

#include "base/settings.hpp"

namespace weft::detail {

/// A variable of NCCL's, from the environment or else from NCCL's configuration files; empty if it is unset.
WEFT_API const char* ncclVariable(const char* name);
/// All those that Weft reads, sorted.
WEFT_API std::vector<const char*> ncclVariablesRead();

/// The variables that stand in for a setting. The first that says something holds.
std::vector<const char*> ncclVariablesFor(const Setting& setting);
/// What one of those says, in the setting's own words; empty if it says nothing.
std::string translateNcclVariable(const char* name, const Setting& setting);

/// Whether `NCCL_DEBUG` has a level at which NCCL prints its version.
bool ncclAsksForVersion();
/// `NCCL_IB_HCA`, a `NameFilter`; empty if `WEFT_HCA_DEVICES` names the NICs.
std::string ncclNicChoice();

}  // namespace weft::detail
