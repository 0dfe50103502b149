#include "cli/doctor/pytorch.hpp"

#include <fmt/format.h>

#include "cli/common/processes.hpp"

namespace weft::cli::checkup {

namespace {

/// Importing PyTorch from a network file system can take a minute.
constexpr int kSecondsForPyTorch = 120;

/// Its last line is empty, or a verdict and then PyTorch's version or the error.
constexpr const char* kProgram = R"(
import sys
sys.path[:] = filter(None, sys.path)  # Not the current folder, which may hold a checkout.
from importlib.util import find_spec
verdict = ""
if find_spec("weft") and find_spec("torch"):
    try:
        from weft._doctor import try_backend
        verdict = "works " + try_backend()
    except Exception as error:
        verdict = "fails " + " ".join(f"{type(error).__name__}: {error}".split())[:1000]
print("\n" + verdict, end="")
)";

}  // namespace

void tryPyTorch(const std::string& python, Record& record) {
  if (python.empty() && !isInstalled("python3")) return;
  const std::string program = python.empty() ? "python3" : python;
  const std::string output = ask({program, "-c", kProgram}, "", kSecondsForPyTorch)
                                 .value_or("fails it crashed, did not start, or took too long");
  const std::string line = output.substr(output.rfind('\n') + 1);
  const std::string detail = line.substr(line.find(' ') + 1);
  if (line.starts_with("works ")) {
    record.addNote("pytorch", fmt::format("the backend works with PyTorch {} in {}", detail, program), "");
  } else if (!line.empty()) {
    record.addProblem("pytorch", fmt::format("the backend fails in {}: {}", program, detail),
                      "install the newest Weft for this Python, or keep the backend nccl and use `weft preload`");
  }
}

}  // namespace weft::cli::checkup
