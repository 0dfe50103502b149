#include <unistd.h>

#include <numeric>
#include <weft/internal/diagnosis.hpp>

#include "algorithms/registry.hpp"
#include "algorithms/tuning_table.hpp"
#include "base/log.hpp"
#include "base/nccl_settings.hpp"
#include "diagnostics/trace/trace_file.hpp"
#include "transport/rdma.hpp"
#include "transport/tcp/stream_carrier.hpp"

namespace weft::detail {

namespace {

std::vector<std::string> variablesOf(const Setting& setting) {
  std::vector<std::string> variables{text("WEFT_{}", setting.name)};
  if (setting.sharedWithMscclpp) variables.push_back(text("MSCCLPP_{}", setting.name));
  return variables;
}

std::map<std::string, std::string> listGivenSettings() {
  std::map<std::string, std::string> given;
  for (const Setting* setting : settings::kAll) {
    const bool isSecret = setting == &settings::kSecret || setting == &settings::kJob;
    for (const std::string& variable : variablesOf(*setting)) {
      const std::string value = environment(variable);
      if (!value.empty()) given[variable] = isSecret ? "(hidden)" : printable(value);
    }
  }
  for (const char* variable : ncclVariablesRead()) {
    if (const std::string_view value = trimmed(ncclVariable(variable)); !value.empty())
      given[variable] = printable(value);
  }
  return given;
}

std::vector<std::string> listEnvironment() {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) variables.emplace_back(*entry, std::strcspn(*entry, "="));
  return variables;
}

/// Empty if it has an effect.
std::string whyNoEffect(const std::string& variable) {
  if (std::ranges::count(ncclVariablesRead(), variable) == 0) return "Weft does not read it";
  if (variable == "NCCL_IB_HCA" && ncclNicChoice().empty()) return settings::kHcaDevices.variable() + " overrides it";
  std::string reason;
  for (const Setting* setting : settings::kAll) {
    if (std::ranges::count(ncclVariablesFor(*setting), variable) == 0) continue;
    if (setting->variable() == variable) return "";
    if (!translateNcclVariable(variable.c_str(), *setting).empty()) return setting->variable() + " overrides it";
    reason = "its value leaves the default as it is";
  }
  return reason;
}

std::map<std::string, std::string> listIgnoredNcclVariables() {
  std::vector<std::string> variables = listEnvironment();
  for (const auto& [variable, value] : ncclConf().values) variables.push_back(variable);
  std::map<std::string, std::string> ignored;
  for (const std::string& variable : variables) {
    const bool isInFile = ncclConf().values.contains(variable);
    if (!(isInFile || lowerCase(variable).starts_with("nccl_")) || trimmed(ncclVariable(variable.c_str())).empty())
      continue;
    if (!lowerCase(variable).starts_with("nccl_")) {
      ignored[variable] = "only NCCL's own variables are read from its files";
    } else if (std::string reason = whyNoEffect(variable); !reason.empty()) {
      ignored[printable(variable)] = std::move(reason);
    }
  }
  return ignored;
}

/// Has each setting read by the code that reads it in a job.
std::vector<std::string> listSettingErrors() {
  std::vector<std::string> errors;
  const auto attempt = [&](const std::function<void()>& read) {
    try {
      read();
    } catch (const BaseError& error) {
      if (std::ranges::count(errors, error.what()) == 0) errors.emplace_back(error.what());
    }
  };
  for (const Setting* setting : settings::kAll) {
    if (!setting->choices.empty()) attempt([&] { setting->choice(); });
    if (setting->fallback == "on" || setting->fallback == "off") attempt([&] { setting->flag(); });
  }
  attempt([] { settings::kTimeout.seconds(); });
  attempt([] { settings::kHeartbeatTimeout.seconds(); });
  attempt(configureLog);
  attempt(StreamCarrier::tcpStreams);
  attempt([] { outwardAddress(); });
  attempt([] { rdmaTransport().modeOf({}); });
  attempt([] { rdmaTransport().nicNames(); });
  attempt(Tuning::load);
  attempt([] { AlgorithmSet(registeredAlgorithms(), false).readSetting(); });
  attempt([] {
    if (const std::string path = settings::kTrace.path(); !path.empty()) TraceFile::checkPath(path);
  });
  if (const std::string address = settings::kCommId.string(); !address.empty()) {
    attempt([&] { AddressText::parse(address); });
  }
  return errors;
}

size_t editDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
    }
  }
  return row.back();
}

/// `name` is without its prefix. Empty if no setting is near enough for a slip.
std::string settingLike(const std::string& name) {
  const auto distanceTo = [&](const Setting* setting) {
    return editDistance(lowerCase(name), lowerCase(setting->name));
  };
  const Setting* nearest = std::ranges::min(settings::kAll, {}, distanceTo);
  return distanceTo(nearest) <= (name.size() > 5 ? 2U : 1U) ? text("WEFT_{}", nearest->name) : "";
}

}  // namespace

bool isTraced() { return !settings::kTrace.path().empty(); }

SettingsReview reviewSettings() {
  constexpr std::string_view kPrefix = "weft_";
  SettingsReview review{listGivenSettings(), listSettingErrors(), {}, listIgnoredNcclVariables(), ncclConf().problems};
  for (const std::string& variable : listEnvironment()) {
    if (!lowerCase(variable).starts_with(kPrefix) || review.given.contains(variable) || environment(variable).empty())
      continue;
    review.unknown[printable(variable)] = settingLike(variable.substr(kPrefix.size()));
  }
  return review;
}

}  // namespace weft::detail
