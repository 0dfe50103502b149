#pragma once

// NCCL's variables, which stand in for settings that are not given. NCCL passes over a value that it cannot read, so
// none is an error here either.

#include "base/settings.hpp"

namespace weft::detail {

/// The variable that stands in for a setting; empty if none does.
std::string_view ncclVariableOf(const Setting& setting);
/// What that variable says, in the setting's own words; empty if it says nothing.
std::string ncclValueOf(const Setting& setting);

/// Whether `NCCL_DEBUG` has a level at which NCCL prints its version.
bool ncclAsksForVersion();
/// `NCCL_IB_HCA`, a `NameFilter`; empty if `WEFT_HCA_DEVICES` names the NICs.
std::string ncclNicChoice();

}  // namespace weft::detail
