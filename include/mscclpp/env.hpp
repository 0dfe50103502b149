#pragma once

#include <charconv>
#include <cstdlib>
#include <memory>
#include <mscclpp/errors.hpp>
#include <string>

namespace mscclpp {

/// MSCCL++'s variables, for the program to read. Weft itself reads only those that docs/settings.md marks.
class WEFT_API Env {
 public:
  const std::string debug = text("MSCCLPP_DEBUG");
  const std::string debugSubsys = text("MSCCLPP_DEBUG_SUBSYS");
  const std::string debugFile = text("MSCCLPP_DEBUG_FILE");
  const std::string logFile = text("MSCCLPP_LOG_FILE");
  const std::string hcaDevices = text("MSCCLPP_HCA_DEVICES");
  const std::string ibvSo = text("MSCCLPP_IBV_SO");
  const std::string hostid = text("MSCCLPP_HOSTID");
  const std::string socketFamily = text("MSCCLPP_SOCKET_FAMILY");
  const std::string socketIfname = text("MSCCLPP_SOCKET_IFNAME");
  const std::string commId = text("MSCCLPP_COMM_ID");
  const std::string npkitDumpDir = text("MSCCLPP_NPKIT_DUMP_DIR");
  const std::string forceNcclFallbackOperation = text("MSCCLPP_FORCE_NCCL_FALLBACK_OPERATION");
  const std::string ncclSharedLibPath = text("MSCCLPP_NCCL_LIB_PATH");
  const std::string logLevel = text("MSCCLPP_LOG_LEVEL", "ERROR");
  const std::string logSubsys = text("MSCCLPP_LOG_SUBSYS", "ALL");
  const std::string ibvMode = text("MSCCLPP_IBV_MODE", "host");
  const std::string cacheDir = text("MSCCLPP_CACHE_DIR", text("HOME", "~") + "/.cache/mscclpp");
  const bool cudaIpcUseDefaultStream = isOn("MSCCLPP_CUDAIPC_USE_DEFAULT_STREAM");
  const bool ncclSymmetricMemory = isOn("MSCCLPP_NCCL_SYMMETRIC_MEMORY");
  const bool forceDisableNvls = isOn("MSCCLPP_FORCE_DISABLE_NVLS");
  const bool forceDisableGdr = isOn("MSCCLPP_FORCE_DISABLE_GDR");
  const int ibGidIndex = number("MSCCLPP_IB_GID_INDEX");

 private:
  friend std::shared_ptr<Env> env();

  Env() = default;

  static std::string text(const char* name, const std::string& fallback = "") {
    const char* value = std::getenv(name);
    return value != nullptr ? value : fallback;
  }

  static bool isOn(const char* name) { return text(name, "0") != "0"; }

  static int number(const char* name) {
    const std::string value = text(name);
    const size_t first = value.find_first_not_of(" \t");
    if (first == std::string::npos) return 0;
    const char* end = value.data() + value.find_last_not_of(" \t") + 1;
    int result = 0;
    const std::from_chars_result read = std::from_chars(value.data() + first, end, result);
    if (read.ec != std::errc() || read.ptr != end) {
      throw Error(std::string(name) + " is \"" + value + "\", but must be a whole number", ErrorCode::InvalidUsage);
    }
    return result;
  }
};

/// The values at the first call. It is exported so that all of a program's libraries share one object.
WEFT_API inline std::shared_ptr<Env> env() {
  static const auto& values = *new std::shared_ptr<Env>(new Env());  // Destructors may ask for it at exit.
  return values;
}

}  // namespace mscclpp
