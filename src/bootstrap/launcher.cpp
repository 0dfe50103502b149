#include "bootstrap/launcher.hpp"

#include <unistd.h>

#include <filesystem>

#include "base/settings.hpp"
#include "bootstrap/pmix.hpp"
#include "bootstrap/torchrun.hpp"
#include "bootstrap/unique_id.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

constexpr const char* kAddressAdvice = "set WEFT_COMM_ID to an ip:port of rank 0's host";

struct RankAndSize {
  int rank;
  int size;
};

int countIn(const char* variable) { return parseInteger(environment(variable)).value_or(1); }

bool isSet(const char* variable) { return !environment(variable).empty(); }

RankAndSize placeIn(const char* rankVariable, const char* sizeVariable) {
  const int rank = parseInteger(environment(rankVariable)).value_or(-1);
  const int size = parseInteger(environment(sizeVariable)).value_or(0);
  if (rank >= 0 && rank < size) return {rank, size};
  throwInvalid(R"({} is "{}" and {} is "{}", which is not a rank and a number of ranks above it)", rankVariable,
               printable(environment(rankVariable)), sizeVariable, printable(environment(sizeVariable)));
}

Launch underId(RankAndSize place, const UniqueId& id) {
  return {place.rank, place.size, [id](const Deadline&) { return id; }};
}

UniqueId randomHostId() { return hostLocalId(asText(makeRandom<Key>())); }

Launch alone() { return underId({0, 1}, randomHostId()); }

/// `job` is the same for all ranks, and differs between jobs.
Launch onThisHost(RankAndSize place, const std::string& job) {
  return underId(place, hostLocalId(text("{} {} {}", job, getuid(), settings::kSecret.string())));
}

/// Handles the cases in which the launcher need not carry an id: a single rank, and `WEFT_COMM_ID`.
std::optional<Launch> withoutIdExchange(RankAndSize place, const std::string& job) {
  if (place.size == 1) return alone();
  if (settings::kCommId.string().empty()) return std::nullopt;
  UniqueId id{};  // Ranks with an id of their own making meet at WEFT_COMM_ID.
  std::ranges::copy(toHex(deriveKey(job)), id.begin());
  return underId(place, id);
}

Launch throughPmix() {
  if (const std::string& problem = Pmix::problem(); !problem.empty()) {
    throwInvalid("the ranks cannot meet through PMIx: {}. Put the launcher's PMIx in LD_LIBRARY_PATH, or {}", problem,
                 kAddressAdvice);
  }
  Pmix& pmix = Pmix::client();
  const RankAndSize place{pmix.rank(), pmix.size()};
  if (std::optional<Launch> launch = withoutIdExchange(place, environment("PMIX_NAMESPACE"))) return *launch;
  return {place.rank, place.size, [&pmix](const Deadline& deadline) {
            UniqueId id{};
            if (pmix.rank() == 0) id = pmix.spansHosts() ? createSharedId() : randomHostId();
            return pmix.broadcast(id, deadline);
          }};
}

Launch fromOwnSettings() {
  const std::optional<int> rank = settings::kRank.integer();
  const std::optional<int> size = settings::kRankCount.integer();
  const std::string job = settings::kJob.string();
  if (!size || *size < 1) settings::kRankCount.reject("the number of ranks");
  if (!rank || *rank < 0 || *rank >= *size) settings::kRank.reject(text("a rank from 0 to {}", *size - 1));
  if (std::optional<Launch> launch = withoutIdExchange({*rank, *size}, job)) return *launch;
  if (job.empty())
    settings::kJob.reject(text("a text that all ranks of the job share. Across hosts, {}", kAddressAdvice));
  return onThisHost({*rank, *size}, job);
}

/// Also for the other launchers that set PyTorch's variables.
Launch fromTorchrun() {
  const RankAndSize place = placeIn("RANK", "WORLD_SIZE");
  const std::string run = environment("TORCHELASTIC_RUN_ID");
  if (std::optional<Launch> launch = withoutIdExchange(place, run)) return *launch;
  if (countIn("LOCAL_WORLD_SIZE") == place.size && isSet("MASTER_PORT")) {
    return onThisHost(place,
                      text("{} {} {}", run, environment("MASTER_PORT"), environment("TORCHELASTIC_RESTART_COUNT")));
  }
  // Without the agent's store the port is the program's, which may open a store there at any time.
  if (environment("TORCHELASTIC_USE_AGENT_STORE") != "True") {
    throwInvalid("WORLD_SIZE says that this process is one of {}, but no store of torchrun's is there to meet at; {}",
                 place.size, kAddressAdvice);
  }
  return {place.rank, place.size,
          [place](const Deadline& deadline) { return agreeThroughTorchrun(place.rank, place.size, deadline); }};
}

Launch fromOpenMpi() {
  const RankAndSize place = placeIn("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  // Open MPI makes this at random for each job.
  const std::string key = environment("OMPI_MCA_orte_precondition_transports");
  const std::string job = text("{} {}", environment("PMIX_NAMESPACE"), key);
  if (std::optional<Launch> launch = withoutIdExchange(place, job)) return *launch;
  const bool oneHost = countIn("OMPI_COMM_WORLD_LOCAL_SIZE") == place.size;
  return oneHost && (!key.empty() || !Pmix::problem().empty()) ? onThisHost(place, job) : throughPmix();
}

Launch fromSlurm() {
  const RankAndSize place = placeIn("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  const std::string job = text("{} {}", environment("SLURM_JOB_ID"), environment("SLURM_STEP_ID"));
  if (std::optional<Launch> launch = withoutIdExchange(place, job)) return *launch;
  const bool oneHost = environment("SLURM_STEP_NUM_NODES") == "1";
  if (isSet("PMIX_RANK") && (!oneHost || Pmix::problem().empty())) return throughPmix();
  if (oneHost) return onThisHost(place, job);
  throwInvalid("srun has spread {} tasks over nodes, and gives them no way to meet; use srun --mpi=pmix, or {}",
               place.size, kAddressAdvice);
}

}  // namespace

Launch Launch::fromEnvironment() {
  // Launchers nest, as in `srun torchrun`, and pass on each other's variables. The usual inner ones come first.
  if (!settings::kRank.string().empty() || !settings::kRankCount.string().empty()) return fromOwnSettings();
  if (isSet("TORCHELASTIC_RUN_ID")) return fromTorchrun();
  if (isSet("OMPI_COMM_WORLD_SIZE")) return fromOpenMpi();
  // Scripts for Slurm often copy its numbers into PyTorch's variables. If they differ, a launcher within has set them.
  const int tasks = countIn("SLURM_STEP_NUM_TASKS");
  if (isSet("RANK") && countIn("WORLD_SIZE") > 1 && countIn("WORLD_SIZE") != tasks) return fromTorchrun();
  // Other MPIs start one task of Slurm's on each node, and their ranks below that.
  const bool otherMpi = isSet("PMI_SIZE") && countIn("PMI_SIZE") != tasks;
  if (tasks > 1 && !otherMpi) return fromSlurm();
  if (isSet("PMIX_RANK") && !environment("PMIX_NAMESPACE").starts_with("slurm.")) return throughPmix();
  for (const char* variable : {"WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"}) {
    if (countIn(variable) > 1) {
      throwInvalid(
          "{} says that this process is one of {}, but Weft does not know that launcher; use weft run, mpirun, srun or "
          "torchrun, set WEFT_RANK, WEFT_NRANKS and WEFT_COMM_ID, or make the Team from a Bootstrap",
          variable, countIn(variable));
    }
  }
  return alone();
}

std::string Launch::nameOfJob() {
  if (std::string job = settings::kJob.string(); !job.empty()) return job;
  if (isSet("TORCHELASTIC_RUN_ID")) {
    // The id is often "none", but each agent makes a folder of its own: FOLDER/attempt_N/RANK/error.json.
    return std::filesystem::path(environment("TORCHELASTIC_ERROR_FILE")).parent_path().parent_path().parent_path();
  }
  if (isSet("OMPI_COMM_WORLD_SIZE")) {
    return environment("PMIX_NAMESPACE") + environment("OMPI_MCA_orte_precondition_transports");
  }
  // A step of one task may be a shell, which runs job after job.
  if (countIn("SLURM_STEP_NUM_TASKS") == 1) return "";
  return text("{} {}", environment("SLURM_JOB_ID"), environment("SLURM_STEP_ID"));
}

std::shared_ptr<TcpBootstrap> Launch::makeBootstrap() const {
  auto bootstrap = std::make_shared<TcpBootstrap>(rank, size);
  // Ranks may reach this point minutes apart, after loading a model, say.
  const Deadline deadline(settings::kTimeout.seconds());
  const UniqueId id = agreeOnId(deadline);
  bootstrap->initialize(id, std::chrono::ceil<std::chrono::seconds>(deadline.limit()).count());
  return bootstrap;
}

int indexOnHost(Bootstrap& bootstrap) {
  const int rank = bootstrap.getRank();
  std::vector<uint64_t> hosts(bootstrap.getNranks(), hostHash());
  bootstrap.allGather(hosts.data(), sizeof(uint64_t));
  return static_cast<int>(std::count(hosts.begin(), hosts.begin() + rank, hosts[rank]));
}

}  // namespace weft::detail
