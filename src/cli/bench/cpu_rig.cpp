#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "cli/bench/library.hpp"
#include "cli/bench/mpi_module.hpp"
#include "cli/bench/rig.hpp"
#include "cli/processes.hpp"

namespace weft::cli {

namespace {

class CpuRig final : public Rig {
 public:
  CpuRig(const BenchOptions& options, Ranks& ranks, const TeamMaker& makeTeam)
      : ranks_(ranks), team_(makeTeam(DeviceType::CPU)) {
    if (!options.against.empty()) {
      mpi_ = &loadMpiModule();
      peerName_ = mpi_->start();
    }
    in_ = allocate(options);
    out_ = allocate(options);
  }

  ~CpuRig() override {
    if (mpi_ != nullptr && std::uncaught_exceptions() == 0) mpi_->stop();  // It waits for all ranks.
  }
  CpuRig(const CpuRig&) = delete;
  CpuRig& operator=(const CpuRig&) = delete;

  std::string hardware() const override { return describeCpu(); }
  std::string peerName() const override { return peerName_; }

  Timing measure(Contender contender, uint64_t bytes) override {
    constexpr int kBatches = 7;
    constexpr double kBatchMicroseconds = 10'000;
    const size_t count = bytes / sizeof(float);
    const auto batch = [&](int calls) {
      fill(count);
      const double total = ranks_.time([&] {
        for (int call = 0; call < calls; ++call) {
          contender == Contender::Weft ? team_.allReduce(in_, out_, count, DataType::Float32)
                                       : mpi_->sumFloats(in_, out_, count);
        }
      });
      if (const size_t wrong = countWrong(count); wrong > 0) {
        throwWrongResult(contender == Contender::Weft ? "Weft" : peerName_, ranks_.rank(), bytes, wrong);
      }
      return total / calls;
    };

    // The search for a batch's length is also the warm-up.
    int calls = 1;
    for (batch(calls); batch(calls) * calls < kBatchMicroseconds / 2;) calls *= 4;
    std::vector<double> times(kBatches);
    for (double& time : times) time = batch(calls);
    return {median(times), std::nullopt};
  }

 private:
  float* allocate(const BenchOptions& options) {
    const uint64_t bytes = options.byteCounts().back();
    if (options.registered) return static_cast<float*>(registered_.emplace_back(team_.allocate(bytes)).data());
    return plain_.emplace_back(bytes / sizeof(float)).data();
  }

  void fill(size_t count) {
    ++round_;
    for (size_t i = 0; i < count; ++i) in_[i] = static_cast<float>((i + round_) % kPatternPeriod + ranks_.rank());
    std::fill_n(out_, count, NAN);
  }

  size_t countWrong(size_t count) const {
    const size_t ranks = ranks_.size();
    const size_t rankSum = ranks * (ranks - 1) / 2;
    size_t wrong = 0;
    for (size_t i = 0; i < count; ++i) {
      wrong += out_[i] == static_cast<float>((i + round_) % kPatternPeriod * ranks + rankSum) ? 0 : 1;
    }
    return wrong;
  }

  Ranks& ranks_;
  Team team_;
  const MpiModule* mpi_ = nullptr;
  std::string peerName_;
  std::vector<TeamBuffer> registered_;
  std::vector<std::vector<float>> plain_;
  float* in_;
  float* out_;
  size_t round_ = 0;
};

}  // namespace

const MpiModule& loadMpiModule() {
  const Library library(std::filesystem::path(ownPath()).parent_path() / "../lib/weft/bench_mpi.so",
                        "--against mpi needs a Weft that was built where Open MPI's headers are installed");
  return *library.find<const MpiModule*()>("weftMpiModule")();
}

std::unique_ptr<Rig> makeCpuRig(const BenchOptions& options, Ranks& ranks, const TeamMaker& makeTeam) {
  return std::make_unique<CpuRig>(options, ranks, makeTeam);
}

}  // namespace weft::cli
