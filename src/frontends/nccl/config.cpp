#include "frontends/nccl/config.hpp"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <optional>
#include <utility>

#include "base/nccl_settings.hpp"
#include "frontends/nccl/api.hpp"
#include "frontends/nccl/errors.hpp"

namespace weft::nccl {

namespace {

void checkField(const char* name, int value, int least, int most = INT_MAX) {
  if (value == kUnset || (value >= least && value <= most)) return;
  if (most == INT_MAX) refuseArgument("`", name, "` must be at least ", least, ", not ", value);
  refuseArgument("`", name, "` must be from ", least, " to ", most, ", not ", value);
}

/// Refuses the values that NCCL refuses, in the fields that have no effect on Weft.
void checkIgnoredFields(const Config& config) {
  checkField("cgaClusterSize", config.clusterSize, 0);
  checkField("splitShare", config.splitShare, 0, 1);
  checkField("collnetEnable", config.collnetEnable, 0, 1);
  checkField("CTAPolicy", config.blockPolicy, 0, 3);
  checkField("shrinkShare", config.shrinkShare, 0, 1);
  checkField("nvlsCTAs", config.nvlsBlocks, 1);
  checkField("nChannelsPerNetPeer", config.channelsPerNetPeer, 1);
  checkField("nvlinkCentricSched", config.nvlinkCentricSched, 0, 1);
  if (config.header.version < 23200) return;  // An older structure may end in padding where one of the next lies.
  checkField("graphUsageMode", config.graphUsageMode, 0, 2);
  checkField("numRmaCtx", config.rmaContexts, 0);
  checkField("maxP2pPeers", config.maxP2pPeers, 1);
  checkField("graphStreamOrdering", config.graphStreamOrdering, 0, 1);
  checkField("launchOrderImplicit", config.launchOrderImplicit, 0, 1);
  checkField("numRmaSig", config.rmaSignals, 0);
  checkField("rmaEagerInit", config.rmaEagerInit, 0, 1);
  checkField("hostCftMode", config.hostCftMode, 1, 3);
  if (config.nvlsHostMode != INT_MAX) checkField("nvlsHostMode", config.nvlsHostMode, 0, 3);
}

constexpr const char* kBlockingKey = "NCCL_COMM_BLOCKING";
constexpr const char* kDebugKey = "NCCL_DEBUG";
constexpr const char* kMaxBlocksKey = "NCCL_MAX_CTAS";

/// A parameter's handle is the address of its entry.
std::vector<const char*>& parameterKeys() {
  static auto& keys = *new std::vector(detail::ncclVariablesRead());
  return keys;
}

const char* valueOf(const char* key) { return detail::ncclVariable(key); }

const char* timeoutSetting() {
  const char* value = std::getenv("WEFT_TIMEOUT");
  return value != nullptr ? value : "";
}

template <class Integer>
std::optional<Integer> integerOf(const char* key) {
  const char* value = valueOf(key);
  if (*value == '\0') return std::nullopt;
  char* end = nullptr;
  const long long number = std::strtoll(value, &end, 0);
  if (end == value || end[std::strspn(end, " \t")] != '\0' || !std::in_range<Integer>(number)) {
    refuseArgument(key, " is \"", value, "\", which is not a whole number in range");
  }
  return static_cast<Integer>(number);
}

const Parameter* bindParameter(const char* key) {
  const auto entry = std::ranges::find(parameterKeys(), std::string_view(notNull(key, "the key")));
  if (entry == parameterKeys().end()) refuseArgument("Weft does not read ", key);
  return reinterpret_cast<const Parameter*>(&*entry);
}

const char* keyOf(const Parameter* parameter) {
  for (const char* const& key : parameterKeys()) {
    if (reinterpret_cast<const Parameter*>(&key) == parameter) return key;
  }
  refuseArgument("this handle is not from ncclParamBind");
}

template <class Integer>
Result readParameter(const char* function, const Parameter* parameter, Integer* value) {
  return guarded(function, [&] {
    const std::optional<Integer> number = integerOf<Integer>(keyOf(parameter));
    if (!number) refuseArgument(keyOf(parameter), " is not set");
    *notNull(value, "the place for the value") = *number;
  });
}

}  // namespace

bool printsErrors() noexcept {
  return std::ranges::any_of(std::array{"warn", "attn", "info", "abort", "trace"},
                             [](const char* level) { return strcasecmp(valueOf(kDebugKey), level) == 0; });
}

Choices Choices::from(const Config* config) {
  Config given;
  if (config != nullptr) {
    checkHeader(config->header, offsetof(Config, clusterSize), "NCCL_CONFIG_INITIALIZER");
    std::memcpy(static_cast<void*>(&given), config, std::min(config->header.size, sizeof given));
    checkIgnoredFields(given);
  }
  for (const int blocks : {given.minBlocks, given.maxBlocks}) {
    if (blocks != kUnset && blocks <= 0) refuseArgument("minCTAs and maxCTAs must be positive, not ", blocks);
  }
  if (given.maxBlocks != kUnset && given.minBlocks > given.maxBlocks) refuseArgument("minCTAs is above maxCTAs");

  const int blocking = integerOf<int>(kBlockingKey).value_or(given.blocking);
  if (blocking != kUnset && blocking != 0 && blocking != 1) {
    refuseArgument("`blocking` and ", kBlockingKey, " must be 0 or 1, not ", blocking);
  }
  const int maxBlocks = integerOf<int>(kMaxBlocksKey).value_or(0);
  return {blocking != 0, maxBlocks > 0 ? maxBlocks : std::max(given.maxBlocks, 0),
          given.name != nullptr ? given.name : ""};
}

bool waitsForLateRanks() {
  const std::string_view value = timeoutSetting();
  return value.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

int64_t secondsToStart() {
  if (waitsForLateRanks()) return -1;
  // libweft itself rejects a value that is no time.
  const double seconds = std::max(0.0, std::strtod(timeoutSetting(), nullptr));
  return static_cast<int64_t>(std::ceil(std::min(seconds, detail::toSeconds(detail::kForever))));
}

Result ncclParamBind(const Parameter** parameter, const char* key) {
  return guarded(__func__, [&] { *notNull(parameter, "the place for the handle") = bindParameter(key); });
}

Result ncclParamGetI8(const Parameter* parameter, int8_t* value) { return readParameter(__func__, parameter, value); }
Result ncclParamGetI16(const Parameter* parameter, int16_t* value) { return readParameter(__func__, parameter, value); }
Result ncclParamGetI32(const Parameter* parameter, int32_t* value) { return readParameter(__func__, parameter, value); }
Result ncclParamGetI64(const Parameter* parameter, int64_t* value) { return readParameter(__func__, parameter, value); }
Result ncclParamGetU8(const Parameter* parameter, uint8_t* value) { return readParameter(__func__, parameter, value); }
Result ncclParamGetU16(const Parameter* parameter, uint16_t* value) {
  return readParameter(__func__, parameter, value);
}
Result ncclParamGetU32(const Parameter* parameter, uint32_t* value) {
  return readParameter(__func__, parameter, value);
}
Result ncclParamGetU64(const Parameter* parameter, uint64_t* value) {
  return readParameter(__func__, parameter, value);
}

Result ncclParamGetStr(const Parameter* parameter, const char** value) {
  return guarded(__func__, [&] { *notNull(value, "the place for the value") = valueOf(keyOf(parameter)); });
}

Result ncclParamGet(const Parameter* parameter, void* value, int room, int* length) {
  return guarded(__func__, [&] {
    const char* text = valueOf(keyOf(parameter));
    const int bytes = *notNull(length, "the place for the length") = static_cast<int>(std::strlen(text)) + 1;
    if (bytes > room) refuseArgument("the value has ", bytes, " bytes, and there is room for ", room);
    std::memcpy(notNull(value, "the place for the value"), text, bytes);
  });
}

Result ncclParamGetParameter(const char* key, const char** value, int* length) {
  return guarded(__func__, [&] {
    *notNull(value, "the place for the value") = valueOf(keyOf(bindParameter(key)));
    *notNull(length, "the place for the length") = static_cast<int>(std::strlen(*value));
  });
}

Result ncclParamGetAllParameterKeys(const char*** keys, int* count) {
  return guarded(__func__, [&] {
    *notNull(keys, "the place for the keys") = parameterKeys().data();
    *notNull(count, "the place for the count") = static_cast<int>(parameterKeys().size());
  });
}

void ncclParamDumpAll() {
  for (const char* key : parameterKeys()) static_cast<void>(std::fprintf(stderr, "weft: %s=%s\n", key, valueOf(key)));
}

// There is nothing to reset: each new communicator reads NCCL_DEBUG again.
void ncclResetDebugInit() {}
void ncclResetDebugInitInternal() {}

}  // namespace weft::nccl
