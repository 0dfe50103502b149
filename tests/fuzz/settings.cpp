// An input is lines of NAME=VALUE. Nothing here acts on a value: no file is opened, and no rank meets another.

#include "base/name_filter.hpp"
#include "base/nccl_settings.hpp"
#include "bootstrap/launcher.hpp"
#include "fuzz/parser.hpp"
#include "transport/ib/verbs/port.hpp"
#include "transport/rdma.hpp"
#include "transport/tcp/stream_carrier.hpp"

namespace weft::fuzz {
namespace {

namespace settings = detail::settings;

/// PMIx's and Open MPI's are left out, since they lead to a server.
constexpr std::array kForeignEnvironments{
    "NCCL_DEBUG=INFO\nNCCL_SOCKET_IFNAME=^=eth0:1,lo\nNCCL_HOSTID=a\nNCCL_IB_DISABLE=0x1\nNCCL_IB_HCA==mlx5_0:1,mlx5_"
    "1\n",
    "RANK=1\nWORLD_SIZE=4\nLOCAL_WORLD_SIZE=4\nMASTER_PORT=1\nTORCHELASTIC_RUN_ID=a\nTORCHELASTIC_USE_AGENT_STORE="
    "True\n",
    "SLURM_PROCID=1\nSLURM_STEP_NUM_TASKS=2\nSLURM_STEP_NUM_NODES=1\nSLURM_JOB_ID=7\nPMI_SIZE=2\n",
    "WEFT_RANK=0\nWEFT_NRANKS=2\nWEFT_JOB=a\nMSCCLPP_HCA_DEVICES=mlx5_0, mlx5_1\n"};

std::vector<Bytes> environments() {
  std::vector<Bytes> seeds;
  seeds.reserve(kForeignEnvironments.size());
  for (const char* lines : kForeignEnvironments) seeds.push_back(bytesOf(lines));
  for (const detail::Setting* setting : settings::kAll) {
    seeds.push_back(bytesOf(detail::text("WEFT_{}={}\n", setting->name, setting->fallback)));
  }
  return seeds;
}

void readInEveryWay(const detail::Setting& setting) {
  accepts([&] { setting.flag(); });
  accepts([&] { expect(setting.choice() <= std::ranges::count(setting.choices, ',')); });
  accepts([&] { expect(setting.seconds() > detail::Duration::zero() && setting.seconds() <= detail::kForever); });
  accepts([&] { expect(setting.integerIn(1, 8).value_or(1) <= 8); });
}

void readFilter(const std::string& list) {
  const detail::NameFilter filter(list);
  filter.allows("eth0");
  expect(filter.namesPortOf("mlx5_0") || filter.allows("mlx5_0", 1) == filter.allows("mlx5_0", 2));
}

void parseEnvironment(ByteView input) {
  // `putenv` keeps no copy, whereas `setenv` would keep every value for good.
  std::vector<std::string> lines;
  clearenv();
  std::istringstream stream(std::string(input.begin(), input.end()));
  for (std::string line; std::getline(stream, line);) {
    if (!line.starts_with("PMIX_") && !line.starts_with("OMPI_")) lines.push_back(line);
  }
  for (std::string& line : lines) putenv(line.data());

  for (const detail::Setting* setting : settings::kAll) {
    if (setting->string() != setting->fallback) readInEveryWay(*setting);
  }
  readFilter(settings::kSocketInterface.string());
  readFilter(detail::ncclNicChoice());
  accepts([] { expect(detail::StreamCarrier::tcpStreams() - 1 < detail::EndpointServer::kMaxStreams); });
  accepts([] { expect(std::has_single_bit(detail::ib::Options({}).depth)); });
  // Without a list, this would load the verbs library that the input names.
  if (!settings::kHcaDevices.string().empty()) accepts([] { expect(!detail::rdmaTransport().nicNames().empty()); });
  accepts([] {
    const detail::Launch launch = detail::Launch::fromEnvironment();
    expect(launch.rank >= 0 && launch.rank < launch.size);
  });
  clearenv();
}

}  // namespace

const Parser kSettings{environments, parseEnvironment};

}  // namespace weft::fuzz
