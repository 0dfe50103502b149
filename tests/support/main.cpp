#include <filesystem>

#include "base/errors.hpp"
#include "support/ranks.hpp"

#if defined(__SANITIZE_THREAD__)
// NOLINTBEGIN(clang-diagnostic-reserved-*, readability-identifier-naming): ThreadSanitizer's names
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_options() {
  return "atexit_sleep_ms=0:no_huge_pages_for_shadow=0";  // Page faults would take half of the time.
}
// It notes what sendmsg has read only after the call, by when the peer may have told the memory's owner to go on.
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_suppressions() {
  return "race:Responder::sendReplies";
}
// NOLINTEND(clang-diagnostic-reserved-*, readability-identifier-naming)
#endif

int main(int argc, char** argv) {
  weft::detail::useMscclppTexts(false);  // Some files include its headers, but most tests are of Weft's own texts.
  setenv("WEFT_SOCKET_IFNAME", "=lo", 1);
  setenv("WEFT_IB_DISABLE", "on", 1);
  setenv("WEFT_TUNING", "none", 1);
  const std::filesystem::path config =
      std::filesystem::temp_directory_path() / ("weft-config-" + std::to_string(getpid()));
  setenv("XDG_CONFIG_HOME", config.c_str(), 1);  // For the key file.
  setenv("NCCL_CONF_FILE", "/dev/null", 1);
  setenv("WEFT_TIMEOUT", "120", 0);
  setenv("WEFT_LOG_LEVEL", "none", 0);  // Many tests cause faults on purpose.
  setenv("RC_PARAMS", "seed=1 max_success=200", 0);
  testing::InitGoogleTest(&argc, argv);
  if (argc > 1 && std::string(argv[1]) == "--print-labels") {
    weft::test::printLabels(std::cout);
    return 0;
  }
  if (argc > 1 && std::string(argv[1]) == "--require-gpu" && !weft::test::whyNoGpu().empty()) {
    std::cerr << "The GPU tests cannot run: " << weft::test::whyNoGpu() << "\n";
    return 1;
  }
  const int status = RUN_ALL_TESTS();
  std::filesystem::remove_all(config);
  return status;
}
