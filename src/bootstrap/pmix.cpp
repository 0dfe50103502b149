#include "bootstrap/pmix.hpp"

#include <pmix.h>
#include <unistd.h>

#include <future>

#include "base/file.hpp"
#include "base/library.hpp"
#include "base/settings.hpp"
#include "bootstrap/unique_id.hpp"

namespace weft::detail {

namespace {

/// PMIx's macros call functions that differ between its versions, so structures are filled and freed by hand.
struct PmixLibrary {
  decltype(&PMIx_Init) init;
  decltype(&PMIx_Finalize) finalize;
  decltype(&PMIx_Put) put;
  decltype(&PMIx_Commit) commit;
  decltype(&PMIx_Fence_nb) fence;
  decltype(&PMIx_Get) get;
  decltype(&PMIx_Error_string) describe;
  std::string problem;
};

const PmixLibrary& pmixLibrary() {
  static const PmixLibrary& functions = *new PmixLibrary([] {
    PmixLibrary loaded{};
    Library library("libpmix.so.2");
    library.find(loaded.init, "PMIx_Init");
    library.find(loaded.finalize, "PMIx_Finalize");
    library.find(loaded.put, "PMIx_Put");
    library.find(loaded.commit, "PMIx_Commit");
    library.find(loaded.fence, "PMIx_Fence_nb");
    library.find(loaded.get, "PMIx_Get");
    library.find(loaded.describe, "PMIx_Error_string");
    loaded.problem = library.problem();
    return loaded;
  }());
  return functions;
}

void checkPmix(pmix_status_t status, std::string_view action) {
  if (status == PMIX_SUCCESS) return;
  throwError(ErrorCode::SystemError, "PMIx could not {}: {}. With WEFT_COMM_ID, ranks meet without it", action,
             pmixLibrary().describe(status));
}

void freePmixValue(pmix_value_t* value) {
  if (value->type == PMIX_BYTE_OBJECT) std::free(value->data.bo.bytes);
  if (value->type == PMIX_STRING) std::free(value->data.string);
  std::free(value);
}

auto pmixValue(const std::string& job, pmix_rank_t rank, const std::string& key, pmix_data_type_t type) {
  pmix_proc_t owner{};
  job.copy(owner.nspace, PMIX_MAX_NSLEN);
  owner.rank = rank;
  pmix_value_t* value = nullptr;
  checkPmix(pmixLibrary().get(&owner, key.c_str(), nullptr, 0, &value), "look up " + key);
  std::unique_ptr<pmix_value_t, void (*)(pmix_value_t*)> owned(value, freePmixValue);
  checkPmix(owned && owned->type == type ? PMIX_SUCCESS : PMIX_ERR_TYPE_MISMATCH, "look up " + key);
  return owned;
}

/// Waits for all ranks, and brings in what they have put. Not every server honours a time limit of PMIx's own.
void pmixFence(const Deadline& deadline) {
  struct Fence {
    pmix_info_t collect{};
    std::promise<pmix_status_t> outcome;
  };
  auto fence = std::make_unique<Fence>();
  std::string_view(PMIX_COLLECT_DATA).copy(fence->collect.key, PMIX_MAX_KEYLEN);
  fence->collect.value.type = PMIX_BOOL;
  fence->collect.value.data.flag = true;
  std::future<pmix_status_t> outcome = fence->outcome.get_future();
  const auto finish = [](pmix_status_t status, void* finished) {
    std::unique_ptr<Fence>(static_cast<Fence*>(finished))->outcome.set_value(status);
  };

  const pmix_status_t status = pmixLibrary().fence(nullptr, 0, &fence->collect, 1, finish, fence.get());
  if (status == PMIX_OPERATION_SUCCEEDED) return;
  checkPmix(status, "wait for the other ranks");
  std::ignore = fence.release();  // To `finish`, which may run after the deadline.
  while (outcome.wait_for(std::min<Duration>(deadline.left(), InterruptCheck::kPeriod)) != std::future_status::ready) {
    InterruptCheck::throwIfInterrupted();
    if (!deadline.passed()) continue;
    throwError(ErrorCode::Timeout, "not all ranks of the job asked for their team within {} s",
               toSeconds(deadline.limit()));
  }
  checkPmix(outcome.get(), "wait for the other ranks, one of which may have ended");
}

}  // namespace

const std::string& Pmix::problem() { return pmixLibrary().problem; }

Pmix& Pmix::client() {
  static Pmix& instance = *new Pmix;
  return instance;
}

Pmix::Pmix() {
  pmix_proc_t self{};
  const ReservedStandardDescriptors reserved;
  checkPmix(pmixLibrary().init(&self, nullptr, 0), "reach the launcher");
  // Launchers take a client that ends without leaving for a failure. If it left any sooner, a later MPI_Init would
  // find its rank gone.
  static const pid_t kClient = getpid();
  std::ignore = std::atexit([] {
    if (getpid() == kClient) pmixLibrary().finalize(nullptr, 0);
  });
  job_ = self.nspace;
  rank_ = static_cast<int>(self.rank);
  size_ = static_cast<int>(pmixValue(job_, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, PMIX_UINT32)->data.uint32);
  std::istringstream neighbours(pmixValue(job_, PMIX_RANK_WILDCARD, PMIX_LOCAL_PEERS, PMIX_STRING)->data.string);
  for (std::string neighbour; std::getline(neighbours, neighbour, ','); ++ranksOnHost_) {
    if (parseInteger(neighbour) == rank_) indexOnHost_ = ranksOnHost_;
  }
}

/// When a client leaves, as in `MPI_Finalize`, its server ends an open fence without that rank, although it may come
/// back. So no rank starts one until all on its host are clients. Nothing secret passes here.
void Pmix::awaitNeighbours(const Deadline& deadline) const {
  const std::string server = text("{} {} {} {}", job_, environment("PMIX_HOSTNAME"), environment("PMIX_SERVER_URI2"),
                                  settings::kSecret.string());
  const int64_t seconds = std::chrono::ceil<std::chrono::seconds>(deadline.left()).count();
  try {
    TcpBootstrap(indexOnHost_, ranksOnHost_).initialize(hostLocalId(server), seconds);
  } catch (const Error& error) {
    throwError(error.getErrorCode(), "the ranks on the host of rank {}, numbered from 0 there, did not meet: {}", rank_,
               messageOf(error));
  }
}

UniqueId Pmix::broadcast(UniqueId id, const Deadline& deadline) {
  const std::string key = text("weft.id.{}", broadcasts_++);
  if (rank_ == 0) {
    pmix_value_t value{};
    value.type = PMIX_BYTE_OBJECT;
    value.data.bo = {reinterpret_cast<char*>(id.data()), id.size()};
    checkPmix(pmixLibrary().put(PMIX_GLOBAL, key.c_str(), &value), "take the job's id");
    checkPmix(pmixLibrary().commit(), "pass on the job's id");
  }
  awaitNeighbours(deadline);
  pmixFence(deadline);
  if (rank_ == 0) return id;
  const auto value = pmixValue(job_, 0, key, PMIX_BYTE_OBJECT);
  return Reader({value->data.bo.bytes, value->data.bo.size}, "id from PMIx").get<UniqueId>();
}

}  // namespace weft::detail
