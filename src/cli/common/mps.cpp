#include "cli/common/mps.hpp"

#include <fmt/format.h>

#include <csignal>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <weft/errors.hpp>

namespace weft::cli {

namespace {

constexpr const char* kControl = "nvidia-cuda-mps-control";

std::vector<long> numbersFrom(const std::string& request) {
  std::istringstream answer(ask({kControl}, request + "\n").value_or(""));
  return {std::istream_iterator<long>(answer), {}};
}

}  // namespace

bool PrivateMps::available() { return isInstalled(kControl); }

int PrivateMps::run(Job job) {
  const PrivateMps service;
  job.beforeEnding = detachClients;
  return cli::run(job);
}

void PrivateMps::leaveInterruptsToLauncher() { static_cast<void>(std::signal(SIGINT, SIG_IGN)); }

PrivateMps::PrivateMps() : folder_(std::filesystem::temp_directory_path() / "weft-mps-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw SysError("could not make a folder for MPS", errno);
  setenv("CUDA_MPS_PIPE_DIRECTORY", folder_.c_str(), 1);
  setenv("CUDA_MPS_LOG_DIRECTORY", folder_.c_str(), 1);
  if (!ask({kControl, "-d"})) {
    std::filesystem::remove_all(folder_);
    throw Error("could not start MPS; try --share threads", ErrorCode::SystemError);
  }
  unsetenv("CUDA_VISIBLE_DEVICES");  // The service has taken those GPUs, and numbers them anew for its clients.
}

PrivateMps::~PrivateMps() {
  try {
    ask({kControl}, "quit -t 5\n");
    std::filesystem::remove_all(folder_);
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "weft: could not stop MPS: %s\n", error.what()));
  }
}

void PrivateMps::detachClients() {
  for (const long server : numbersFrom("get_server_list")) {
    for (const long client : numbersFrom(fmt::format("get_client_list {}", server))) {
      ask({kControl}, fmt::format("terminate_client {} {}\n", server, client));
    }
  }
}

}  // namespace weft::cli
