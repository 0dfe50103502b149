#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <regex>
#include <string>
#include <vector>

namespace {

namespace fs = std::filesystem;

struct Include {
  fs::path file;  ///< Relative to the folder that was searched.
  std::string target;
};

/// The includes below `folder` that start with `prefix`, without it.
std::vector<Include> includesIn(const fs::path& folder, const std::string& prefix) {
  const std::string start = "#include " + prefix;
  std::vector<Include> found;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    std::ifstream file(entry.path());
    for (std::string line; std::getline(file, line);) {
      if (!line.starts_with(start)) continue;
      const std::string rest = line.substr(start.size());
      found.push_back({fs::relative(entry.path(), folder), rest.substr(0, rest.find_first_of("\">"))});
    }
  }
  return found;
}

size_t placeIn(const std::vector<std::string>& order, const std::string& name) {
  const auto found = std::ranges::find(order, name);
  EXPECT_NE(found, order.end()) << name << " has no place in the order";
  return found - order.begin();
}

/// Every folder of `src`. One includes only from itself and those before it, so there is no cycle.
const std::vector<std::string> kLayers{"base",
                                       "platform",
                                       "platform/cuda",
                                       "platform/hip",
                                       "net",
                                       "bootstrap",
                                       "control",
                                       "fault",
                                       "memory",
                                       "transport",
                                       "transport/tcp",
                                       "transport/local",
                                       "transport/ib/verbs",
                                       "transport/ib",
                                       "core",
                                       "channel",
                                       "channel/pipe",
                                       "membership",
                                       "algorithms/math",
                                       "algorithms/common",
                                       "algorithms/all_reduce",
                                       "algorithms/rms_norm",
                                       "algorithms/exchange",
                                       "algorithms/send_recv",
                                       "algorithms/hierarchical",
                                       "algorithms",
                                       "diagnostics/status",
                                       "diagnostics/trace",
                                       "team/setup",
                                       "team/network",
                                       "team/executor",
                                       "team/memory",
                                       "team/calls",
                                       "team",
                                       "heap",
                                       "experts",
                                       "diagnostics/doctor",
                                       "frontends/mscclpp",
                                       "frontends/nccl",
                                       "frontends/shmem",
                                       "frontends/torch",
                                       "cli/common",
                                       "cli/bench",
                                       "cli/channels",
                                       "cli/doctor",
                                       "cli/tune",
                                       "cli"};

size_t placeOf(const fs::path& file) { return placeIn(kLayers, file.parent_path()); }

/// The layer that implements each public header.
std::string layerOfHeader(const std::string& header) {
  std::string name = fs::path(header).stem();
  const auto is = [&](const std::vector<std::string>& names) { return std::ranges::count(names, name) > 0; };
  if (name == "symmetric_heap" || (name.starts_with("heap_") && name != "heap_call")) return "heap";
  if (header.starts_with("device/team/")) return "algorithms/math";
  if (header.starts_with("device/") || name.ends_with("_device")) return "base";  // Header-only.
  if (is({"export", "version", "errors", "handle", "vendor", "interrupt_check"})) return "base";
  if (is({"device_type", "buffer"})) return "platform";
  if (header.starts_with("cuda/") || is({"gpu_utils", "numa"})) return "platform";
  if (name == "utils") return "transport";
  if (is({"data_type", "team_call", "rms_norm", "algorithm"})) return "algorithms/math";
  if (name == "tuning") return "algorithms";
  if (name == "status") return "diagnostics/status";
  if (is({"team", "job_start"})) return "team/setup";
  if (name == "bootstrap") return name;
  if (is({"transport", "ib_config"})) return "memory";
  if (is({"endpoint", "connection", "communicator", "core"})) return "core";
  if (is({"semaphore", "memory_channel", "fifo", "proxy", "port_channel", "nic_context"})) return "channel";
  if (name.starts_with("shmem_")) return "frontends/shmem";
  return name == "diagnosis" ? "diagnostics/doctor" : name;
}

TEST(Layers, AFolderIncludesOnlyFromThoseBeforeIt) {
  const fs::path root = fs::path(WEFT_SOURCE_DIR) / "src";
  const std::vector<Include> includes = includesIn(root, "\"");
  EXPECT_GT(includes.size(), 100U);
  for (const auto& [file, target] : includes) {
    if (file.parent_path() == "frontends/torch") {
      EXPECT_EQ(target.find('/'), std::string::npos) << file << " is compiled without the rest of src";
      continue;
    }
    EXPECT_LE(placeOf(target), placeOf(file)) << file << " includes " << target;
    EXPECT_TRUE(*file.begin() != "cli" || target.starts_with("cli/"))
        << "the command must use the public headers, not " << target;
  }
  for (const auto& [file, target] : includesIn(root, "<mscclpp/")) {
    ADD_FAILURE() << file << " includes MSCCL++'s " << target << ", which would change the texts of every program";
  }
  for (const auto& [file, target] : includesIn(root, "<weft/")) {
    EXPECT_LE(placeIn(kLayers, layerOfHeader(target)), placeOf(file)) << file << " includes " << target;
  }
}

TEST(Layers, BuiltInAlgorithmsUseOnlyWhatAProgramCan) {
  const std::vector<std::string> folders{"common", "all_reduce", "rms_norm", "exchange", "send_recv", "hierarchical"};
  for (const std::string& folder : folders) {
    const std::vector<Include> includes = includesIn(fs::path(WEFT_SOURCE_DIR) / "src/algorithms" / folder, "");
    EXPECT_FALSE(includes.empty()) << folder;
    for (const auto& [file, target] : includes) EXPECT_FALSE(target.starts_with("<weft/internal/")) << file;
    for (const auto& [file, target] : includesIn(fs::path(WEFT_SOURCE_DIR) / "src/algorithms" / folder, "\"")) {
      const auto isThere = [&](const std::string& each) { return target.starts_with("algorithms/" + each + "/"); };
      EXPECT_TRUE(std::ranges::any_of(folders, isThere)) << file << " includes " << target;
    }
  }
}

TEST(Layers, ExpertsUseOnlyWhatAProgramCan) {
  for (const auto& [file, target] : includesIn(fs::path(WEFT_SOURCE_DIR) / "src/experts", "")) {
    EXPECT_FALSE(target.starts_with("<weft/internal/")) << file;
  }
  for (const auto& [file, target] : includesIn(fs::path(WEFT_SOURCE_DIR) / "src/experts", "\"")) {
    EXPECT_TRUE(target.starts_with("experts/")) << file << " includes " << target;
  }
}

TEST(Layers, FrontEndsUseOnlyThePublicTeam) {
  for (const char* folder : {"src/frontends", "python"}) {
    for (const auto& [file, target] : includesIn(fs::path(WEFT_SOURCE_DIR) / folder, "\"")) {
      EXPECT_FALSE(target.starts_with("team/") || target.starts_with("algorithms/")) << file << " includes " << target;
    }
  }
}

TEST(Layers, PublicHeadersFollowTheSameOrder) {
  const fs::path root = fs::path(WEFT_SOURCE_DIR) / "include/weft";
  EXPECT_TRUE(includesIn(root, "\"").empty());
  for (const auto& [file, target] : includesIn(root, "<weft/")) {
    EXPECT_LE(placeIn(kLayers, layerOfHeader(target)), placeIn(kLayers, layerOfHeader(file)))
        << file << " includes " << target;
  }
}

/// The rest of the library reaches it through `transport/rdma.hpp`, so a build can leave it out.
TEST(Layers, NothingOutsideTheInfinibandTransportNamesIt) {
  const std::regex naming(R"(transport/ib/|<infiniband/|\bib::|namespace (\w+::)*ib\b)");
  const fs::path root = WEFT_SOURCE_DIR;
  for (const char* folder : {"src", "include", "python"}) {
    for (const auto& entry : fs::recursive_directory_iterator(root / folder)) {
      const std::string path = entry.path().lexically_relative(root);
      const bool isCode = path.ends_with("pp") || path.ends_with(".cu") || path.ends_with(".h");
      if (!isCode || path.starts_with("src/transport/ib/")) continue;
      std::ifstream file(entry.path());
      for (std::string line; std::getline(file, line);) {
        EXPECT_FALSE(line.find("ib") != std::string::npos && std::regex_search(line, naming)) << path << ": " << line;
      }
    }
  }
}

// Between GPUs on PCIe they are not atomic, and neither one GPU nor the driver's model would show that.
TEST(Layers, ATeamsKernelsUseAtomicsOnlyOnTheirOwnCounters) {
  const std::regex atomic(R"((addRelease|addRelaxed|updateWord|replaceWord|poisonCounter|addSignal)\b(?!\(counterOf))");
  for (const char* folder : {"include/weft/device/team", "src/algorithms", "src/team"}) {
    for (const auto& entry : fs::recursive_directory_iterator(fs::path(WEFT_SOURCE_DIR) / folder)) {
      std::ifstream file(entry.is_regular_file() ? entry.path() : fs::path());
      for (std::string line; std::getline(file, line);) {
        EXPECT_FALSE(std::regex_search(line, atomic)) << entry.path() << ": " << line;
      }
    }
  }
}

}  // namespace
