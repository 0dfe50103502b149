#pragma once

#include <string>

namespace weft::cli {

struct DoctorOptions {
  bool json = false;
  std::string python;  ///< Empty for `python3`, if there is one.
  /// Only for the ranks that the command starts itself: the file for what they find.
  std::string reportTo;
};

/// Examines this host, or as a rank of a launcher the job's hosts. Returns 1 if it finds a problem, else 0.
int doctor(const DoctorOptions& options);

}  // namespace weft::cli
