#include "support/nics.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <weft/utils.hpp>

#include "base/serialization.hpp"
#include "base/settings.hpp"

namespace weft::test {

namespace {

std::string besideThisProgram(const char* library) {
  return std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "lib" / library;
}

template <class Function>
Function* findIn(const char* library, const char* name) {
  void* handle = dlopen(besideThisProgram(library).c_str(), RTLD_NOW);
  if (handle == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function*>(dlsym(handle, name));
}

constexpr const char* kModel = "libnic_model.so";

}  // namespace

Environment::~Environment() {
  for (const auto& [name, value] : before_) value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
}

void Environment::set(const std::string& name, const std::string& value) {
  const char* old = getenv(name.c_str());
  before_.try_emplace(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
  setenv(name.c_str(), value.c_str(), 1);
}

std::string nameOf(Rdma rdma) {
  constexpr std::array kNames{
      "", "OverIb", "OverIbNoAtomic", "OverModelStaged", "OverIbStriped", "OverModelReliable", "OverModelDynamic"};
  return kNames[static_cast<size_t>(rdma)];
}

void useNics(Environment& environment, Rdma rdma, const std::string& model) {
  if (rdma == Rdma::None) return;
  environment.set("WEFT_IBV_MODE", postsFromDevice(rdma)    ? "device"
                                   : rdma == Rdma::NoAtomic ? "host-no-atomic"
                                                            : "host");
  if (rdma == Rdma::Staged) environment.set("WEFT_IB_GPU_DIRECT", "off");
  if (rdma == Rdma::Striped) environment.set("WEFT_IB_STRIPES", "2");
  if (rdma == Rdma::Dynamic) environment.set("WEFT_IB_CONNECTION", "dynamic");

  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string name = std::string(test.test_suite_name()) + test.name();
  if (detail::environment("WEFT_TEST_NICS") == "real" && name.find("Model") == std::string::npos) return;
  const uint64_t seed = detail::hashOf(name + detail::environment("WEFT_TEST_SEED")) % 1'000'000 + 1;
  environment.set("WEFT_IBV_SO", besideThisProgram(kModel));
  environment.set("WEFT_HCA_DEVICES", "");
  environment.set("NIC_MODEL", detail::text("seed={},junk=1,link={}{}", seed, seed % 2 == 0 ? "ib" : "roce",
                                            model.empty() ? "" : "," + model));
}

Transport nicOfRank(int rank) {
  return static_cast<Transport>(static_cast<int>(Transport::IB0) + rank % std::clamp(getIBDeviceCount(), 1, 2));
}

NicModelCounters model::counters() {
  NicModelCounters counted{};
  findIn<decltype(nic_model_counters)>(kModel, "nic_model_counters")(&counted);
  return counted;
}

void model::fail(uint64_t afterRequests, int status) {
  findIn<decltype(nic_model_fail)>(kModel, "nic_model_fail")(afterRequests, status);
}

void model::pause(bool paused) { findIn<decltype(nic_model_pause)>(kModel, "nic_model_pause")(paused ? 1 : 0); }

void model::holdReplies(bool held) {
  findIn<decltype(nic_model_hold_replies)>(kModel, "nic_model_hold_replies")(held ? 1 : 0);
}

void model::setLink(unsigned nic, bool up) {
  findIn<decltype(nic_model_set_link)>(kModel, "nic_model_set_link")(nic, 1, up ? 1 : 0);
}

uint64_t model::gdrCopies() { return findIn<decltype(gdr_model_copies)>("libgdr_model.so", "gdr_model_copies")(); }

}  // namespace weft::test
