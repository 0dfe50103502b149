#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <stdexcept>

#include "cli/bench/library.hpp"
#include "cli/commands.hpp"

namespace weft::cli {

namespace {

constexpr int kCannotRunStatus = 126;
constexpr int kNotFoundStatus = 127;

void putFirst(const char* variable, const std::string& entry) {
  const char* rest = std::getenv(variable);
  // An empty entry would stand for the working directory.
  setenv(variable, (rest != nullptr && *rest != '\0' ? entry + ":" + rest : entry).c_str(), 1);
}

}  // namespace

int preload(const Command& command) {
  const std::string library = Library::pathOfOwn("libnccl.so.2");
  const std::string folder = std::filesystem::path(library).parent_path();
  // Given a name that it cannot load, the loader would only warn, and the command would run on NCCL.
  if (access(library.c_str(), R_OK) != 0) {
    throw std::runtime_error("cannot read " + library + ": " + std::strerror(errno));
  }
  if (const size_t at = folder.find_first_of(":;$"); at != std::string::npos) {
    throw std::runtime_error("cannot preload " + library + ", because the dynamic loader gives the '" + folder[at] +
                             "' in its path a meaning; move Weft to a folder without one");
  }
  putFirst("LD_LIBRARY_PATH", folder);
  // A space ends an entry of LD_PRELOAD, but not of LD_LIBRARY_PATH.
  putFirst("LD_PRELOAD", folder.find(' ') == std::string::npos ? library : "libweft_nccl.so");
  setenv("VLLM_NCCL_SO_PATH", library.c_str(), 1);
  if (std::filesystem::exists(folder + "/python")) putFirst("PYTHONPATH", folder + "/python");
  setenv("EP_DISABLE_GIN", "1", 1);  // Or vLLM would ask NCCL for networking from kernels, and reject deep_ep.

  const int problem = execute(command);
  static_cast<void>(
      std::fprintf(stderr, "weft: could not run \"%s\": %s\n", command[0].c_str(), std::strerror(problem)));
  return problem == ENOENT ? kNotFoundStatus : kCannotRunStatus;
}

}  // namespace weft::cli
