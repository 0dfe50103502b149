// usage: weft_fuzz --TARGET [--seeds=FOLDER] LIBFUZZER_ARGUMENT...
//   An input's first byte picks one of the target's parsers. No parser dials, resolves or binds what an input names.

#include <filesystem>
#include <fstream>
#include <map>

#include "base/log.hpp"
#include "fuzz/parser.hpp"

namespace weft::fuzz {
namespace {

const std::map<std::string_view, std::vector<const Parser*>> kTargets{
    {"--frames",
     {&kRendezvousRequests, &kRendezvousAnswers, &kMeshMessages, &kServiceRequests, &kPeerAnswers, &kFetchAnswers,
      &kStreamRequests, &kStreamReplies, &kNicQuestions, &kStoreReplies}},
    {"--teams", {&kLeaderRequests, &kVoterAnswers, &kStatusRequests, &kStatusReports, &kCard}},
    {"--handshake", {&kStranger, &kTampering}},
    {"--descriptors", {&kEndpoint, &kMemory, &kSemaphoreStub, &kEnvelope, &kUniqueId}},
    {"--addresses", {&kAddressText, &kAddressBytes}},
    {"--settings", {&kSettings, &kTuningTable}},
};

std::span<const Parser* const> chosenParsers;

void useOwnSettings() {
  const std::filesystem::path build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  clearenv();
  setenv("WEFT_SOCKET_IFNAME", "=lo", 1);
  setenv("WEFT_IBV_SO", (build / "lib/libnic_model.so").c_str(), 1);
  setenv("WEFT_LOG_LEVEL", "none", 1);
  detail::configureLog();
}

void writeSeeds(std::string_view folder) {
  for (size_t index = 0; index < chosenParsers.size(); ++index) {
    int count = 0;
    for (const Bytes& seed : chosenParsers[index]->seeds()) {
      std::ofstream file(detail::text("{}/seed-{}-{}", folder, index, count++));
      file.put(static_cast<char>(index)).write(seed.data(), std::ssize(seed));
    }
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names

extern "C" int LLVMFuzzerInitialize(const int* count, char*** values) {
  constexpr std::string_view kSeeds = "--seeds=";
  const std::vector<std::string_view> arguments(*values + 1, *values + *count);
  if (arguments.empty() || !kTargets.contains(arguments[0])) {
    for (const auto& [name, parsers] : kTargets) fmt::print(stderr, "usage: weft_fuzz {} FILE...\n", name);
    std::exit(2);
  }
  chosenParsers = kTargets.at(arguments[0]);
  useOwnSettings();
  if (arguments.size() > 1 && arguments[1].starts_with(kSeeds)) writeSeeds(arguments[1].substr(kSeeds.size()));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0 || data[0] >= chosenParsers.size()) return -1;
  accepts([&] { chosenParsers[data[0]]->parse(detail::asText({data + 1, size - 1})); });
  return 0;
}

// NOLINTEND(readability-identifier-naming)

}  // namespace weft::fuzz
