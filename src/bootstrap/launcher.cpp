#include "bootstrap/launcher.hpp"

#include <unistd.h>

#include "base/settings.hpp"
#include "bootstrap/meeting.hpp"

namespace weft::detail {

namespace {

int countIn(const char* variable) { return parseInteger(environment(variable)).value_or(1); }

std::optional<Launch> fromWeftRun() {
  const std::optional<int> rank = settings::kRank.integer();
  const std::optional<int> size = settings::kRankCount.integer();
  const std::string job = settings::kJob.string();
  if (!rank && !size) return std::nullopt;
  if (!size || *size < 1) settings::kRankCount.reject("the number of ranks");
  if (!rank || *rank < 0 || *rank >= *size) settings::kRank.reject(text("a rank from 0 to {}", *size - 1));
  if (job.empty()) settings::kJob.reject("a text that all ranks of the job share");
  return Launch{*rank, *size, job};
}

std::optional<Launch> fromOpenMpi() {
  const int size = countIn("OMPI_COMM_WORLD_SIZE");
  if (size == 1) return std::nullopt;
  if (countIn("OMPI_COMM_WORLD_LOCAL_SIZE") != size)
    throwInvalid("mpirun has spread the ranks over hosts; a team lives on one");
  // Open MPI makes the second of these at random for each job.
  const std::string job =
      text("{} {} {} {}", environment("PMIX_NAMESPACE"), environment("OMPI_MCA_orte_precondition_transports"), getuid(),
           settings::kSecret.string());
  return Launch{countIn("OMPI_COMM_WORLD_RANK"), size, job};
}

}  // namespace

Launch Launch::fromEnvironment() {
  if (std::optional<Launch> launch = fromWeftRun()) return *launch;
  if (std::optional<Launch> launch = fromOpenMpi()) return *launch;
  for (const char* variable : {"WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (countIn(variable) > 1) {
      throwInvalid(
          "{} says that this process is one of {}, but Weft does not know that launcher; use weft run or "
          "mpirun, set WEFT_RANK, WEFT_NRANKS and WEFT_JOB, or make the Team from a Bootstrap",
          variable, countIn(variable));
    }
  }
  return {0, 1, toHex(makeRandom<Key>())};
}

std::shared_ptr<Bootstrap> Launch::meet() const {
  auto bootstrap = std::make_shared<TcpBootstrap>(rank, size);
  // Ranks may reach this point minutes apart, after loading a model, say.
  bootstrap->initialize(hostMeetingId(job),
                        std::chrono::ceil<std::chrono::seconds>(settings::kTimeout.seconds()).count());
  return bootstrap;
}

}  // namespace weft::detail
