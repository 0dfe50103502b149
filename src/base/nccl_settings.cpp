#include "base/nccl_settings.hpp"

#include <pwd.h>

#include <cstdlib>
#include <fstream>
#include <set>

#include "base/errors.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"

namespace weft::detail {

namespace {

/// These files are often written like shell scripts.
std::string_view withoutQuotesOrComment(std::string_view value) {
  if (value.starts_with('"') || value.starts_with('\'')) {
    const size_t closing = value.find(value.front(), 1);
    if (closing != std::string_view::npos) return trimmed(value.substr(1, closing - 1));
  }
  return value.starts_with('#') ? "" : trimmed(value.substr(0, std::min(value.find(" #"), value.find("\t#"))));
}

bool isVariableName(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

/// Returns false, with `errno` set, if the file cannot be opened.
bool addConfFile(NcclConf& conf, const std::string& path) {
  constexpr size_t kMostBytes = 1 << 20;
  std::ifstream file(path, std::ios::binary);
  if (!file) return false;
  std::string contents(kMostBytes, '\0');
  contents.resize(file.read(contents.data(), kMostBytes).gcount());
  if (file.bad()) return false;
  conf.add(contents, path);
  return true;
}

/// NCCL takes it from here, not from `HOME`.
std::string homeInUserDatabase() {
  std::vector<char> room(16 << 10);
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(getuid(), &entry, room.data(), room.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

NcclConf readNcclConf(const std::string& named, const std::string& home) {
  NcclConf conf;
  const auto addFromHome = [&](const std::string& folder) {
    return !folder.empty() && addConfFile(conf, folder + "/.nccl.conf");
  };
  if (named.empty()) {
    if (!addFromHome(home)) addFromHome(homeInUserDatabase());
  } else if (!addConfFile(conf, named)) {
    const std::string reason = describeErrno(errno);
    conf.problems.push_back(text(R"(NCCL_CONF_FILE is "{}", which cannot be read: {})", printable(named), reason));
  }
  addConfFile(conf, "/etc/nccl.conf");
  return conf;
}

}  // namespace

void NcclConf::add(std::string_view contents, const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr std::string_view kExport = "export ";
  if (contents.find('\0') != std::string_view::npos) {
    problems.push_back(text("{} is not text in UTF-8", printable(path)));
    return;
  }
  if (contents.starts_with(kByteOrderMark)) contents.remove_prefix(kByteOrderMark.size());
  for (int number = 1; !contents.empty(); ++number) {
    const size_t end = std::min(contents.find_first_of("\r\n"), contents.size());
    std::string_view line = trimmed(contents.substr(0, end));
    contents.remove_prefix(std::min(contents.size(), end + (contents.substr(end).starts_with("\r\n") ? 2 : 1)));
    if (line.empty() || line.starts_with('#')) continue;
    if (line.starts_with(kExport)) line.remove_prefix(kExport.size());
    const size_t equals = line.find('=');
    const std::string_view name = trimmed(line.substr(0, equals));
    if (equals != std::string_view::npos && isVariableName(name)) {
      values.emplace(name, withoutQuotesOrComment(trimmed(line.substr(equals + 1))));
    } else {
      problems.push_back(text("line {} of {} is not of the form NAME=value", number, printable(path)));
    }
  }
}

const NcclConf& ncclConf() {
  struct Cache {
    std::mutex mutex;
    std::map<std::pair<std::string, std::string>, NcclConf> byPlace;
  };
  auto& cache = perProcess<Cache>();
  const std::pair place(environment("NCCL_CONF_FILE"), environment("HOME"));
  const std::scoped_lock lock(cache.mutex);
  auto found = cache.byPlace.find(place);
  if (found == cache.byPlace.end()) found = cache.byPlace.emplace(place, readNcclConf(place.first, place.second)).first;
  return found->second;
}

namespace {

std::string unchanged(const std::string& value) { return value; }

std::string asLogLevel(const std::string& value) {
  const std::string word = lowerCase(value);
  if (word == "version" || word == "warn" || word == "attn") return "warn";
  if (word == "info" || word == "abort") return "info";
  if (word == "trace") return "debug";
  return word == "none" ? word : "";
}

/// NCCL reads a number as C does, in any base, and stops at the first character that does not fit.
std::optional<long long> leadingNumber(const std::string& value) {
  char* end = nullptr;
  const long long number = std::strtoll(value.c_str(), &end, 0);
  return end != value.c_str() ? std::optional(number) : std::nullopt;
}

std::string asSwitch(const std::string& value) {
  const std::optional<long long> number = leadingNumber(value);
  if (!number) return "";
  return *number != 0 ? "on" : "off";
}

/// A negative number asks NCCL for its default.
template <int kHighest>
std::string asNumberUpTo(const std::string& value) {
  const long long number = leadingNumber(value).value_or(-1);
  return number >= 0 && number <= kHighest ? std::to_string(number) : "";
}

/// Jobs often ask for more retries than a NIC can count.
std::string asRetries(const std::string& value) {
  const long long number = leadingNumber(value).value_or(-1);
  return number >= 0 ? std::to_string(std::min(number, 7LL)) : "";
}

/// To NCCL, 0 and all above 31 mean no limit. The nearest to that is 31, which is over two hours.
std::string asIbTimeout(const std::string& value) {
  const long long number = leadingNumber(value).value_or(-1);
  if (number < 0) return "";
  return std::to_string(number == 0 || number > 31 ? 31 : number);
}

std::string asSocketFamily(const std::string& value) {
  const std::string word = lowerCase(value);
  return word == "af_inet" || word == "af_inet6" ? word : "";
}

std::string asOffIfSet(const std::string& value) { return asSwitch(value) == "on" ? "off" : ""; }

/// The numbers are the levels' older names.
std::string p2pLevelIn(const std::string& value) {
  constexpr std::array kLevels{"loc", "pix", "pxb", "phb", "sys"};
  std::string word = lowerCase(value);
  if (word == "nvl" || std::ranges::count(kLevels, word) > 0) return word;
  const long long number = leadingNumber(value).value_or(-1);
  return number >= 0 ? kLevels[std::min<size_t>(number, kLevels.size() - 1)] : "";
}

std::string asPeerMapping(const std::string& value) { return p2pLevelIn(value) == "loc" ? "off" : ""; }

std::string asPeerLevel(const std::string& value) { return p2pLevelIn(value) == "loc" ? "" : p2pLevelIn(value); }

/// A NIC is never on NVLink.
std::string asGpuDirectLevel(const std::string& value) {
  return p2pLevelIn(value) == "nvl" ? "loc" : p2pLevelIn(value);
}

/// NCCL's 1 says that the fabric joins all rails.
std::string asRailBits(const std::string& value) { return leadingNumber(value) == 1 ? "0" : ""; }

/// NCCL allows a port after an interface's name, and ignores it.
std::string withoutPorts(const std::string& list) {
  std::string names;
  bool inPort = false;
  for (const char character : list) {
    inPort = character == ':' || (inPort && character != ',');
    if (!inPort) names += character;
  }
  return names;
}

struct NcclAlias {
  const Setting* setting;
  const char* variable;
  std::string (*translate)(const std::string&);
};

constexpr std::array kNcclAliases{NcclAlias{&settings::kLogLevel, "NCCL_DEBUG", asLogLevel},
                                  NcclAlias{&settings::kCommId, "NCCL_COMM_ID", unchanged},
                                  NcclAlias{&settings::kSocketInterface, "NCCL_SOCKET_IFNAME", withoutPorts},
                                  NcclAlias{&settings::kSocketFamily, "NCCL_SOCKET_FAMILY", asSocketFamily},
                                  NcclAlias{&settings::kHostId, "NCCL_HOSTID", unchanged},
                                  NcclAlias{&settings::kIbDisable, "NCCL_IB_DISABLE", asSwitch},
                                  NcclAlias{&settings::kIbGidIndex, "NCCL_IB_GID_INDEX", asNumberUpTo<UINT8_MAX>},
                                  NcclAlias{&settings::kIbServiceLevel, "NCCL_IB_SL", asNumberUpTo<15>},
                                  NcclAlias{&settings::kIbTrafficClass, "NCCL_IB_TC", asNumberUpTo<UINT8_MAX>},
                                  NcclAlias{&settings::kIbTimeout, "NCCL_IB_TIMEOUT", asIbTimeout},
                                  NcclAlias{&settings::kIbRetries, "NCCL_IB_RETRY_CNT", asRetries},
                                  NcclAlias{&settings::kIbPkeyIndex, "NCCL_IB_PKEY", asNumberUpTo<UINT16_MAX>},
                                  NcclAlias{&settings::kIbRailBits, "NCCL_CROSS_NIC", asRailBits},
                                  NcclAlias{&settings::kIbGpuDirectLevel, "NCCL_NET_GDR_LEVEL", asGpuDirectLevel},
                                  NcclAlias{&settings::kIbRelaxedOrdering, "NCCL_IB_PCI_RELAXED_ORDERING", asSwitch},
                                  NcclAlias{&settings::kOrderReplays, "NCCL_GRAPH_MIXING_SUPPORT", asSwitch},
                                  NcclAlias{&settings::kPeerMapping, "NCCL_P2P_DISABLE", asOffIfSet},
                                  NcclAlias{&settings::kPeerMapping, "NCCL_P2P_LEVEL", asPeerMapping},
                                  NcclAlias{&settings::kPeerLevel, "NCCL_P2P_LEVEL", asPeerLevel},
                                  NcclAlias{&settings::kSharedMemory, "NCCL_SHM_DISABLE", asOffIfSet}};

/// Those that stand in for no setting. libnccl.so.2 reads the last two.
constexpr std::array kOtherNcclVariables{"NCCL_CONF_FILE", "NCCL_IB_HCA", "NCCL_COMM_BLOCKING", "NCCL_MAX_CTAS"};

std::string trimmedNcclVariable(const char* name) { return std::string(trimmed(ncclVariable(name))); }

}  // namespace

const char* ncclVariable(const char* name) {
  // Even an empty value hides that of the files.
  if (const char* value = std::getenv(name)) return value;  // NOLINT(concurrency-mt-unsafe): only on callers' threads
  const std::map<std::string, std::string>& values = ncclConf().values;
  const auto found = values.find(name);
  return found != values.end() ? found->second.c_str() : "";
}

std::vector<const char*> ncclVariablesRead() {
  std::set<const char*, std::less<std::string_view>> names(kOtherNcclVariables.begin(), kOtherNcclVariables.end());
  for (const NcclAlias& alias : kNcclAliases) names.insert(alias.variable);
  return {names.begin(), names.end()};
}

std::vector<const char*> ncclVariablesFor(const Setting& setting) {
  std::vector<const char*> names;
  for (const NcclAlias& alias : kNcclAliases) {
    if (alias.setting == &setting) names.push_back(alias.variable);
  }
  return names;
}

std::string translateNcclVariable(const char* name, const Setting& setting) {
  for (const NcclAlias& alias : kNcclAliases) {
    if (alias.setting == &setting && alias.variable == std::string_view(name)) {
      return alias.translate(trimmedNcclVariable(name));
    }
  }
  return "";
}

bool ncclAsksForVersion() {
  const std::string level = translateNcclVariable("NCCL_DEBUG", settings::kLogLevel);
  return !level.empty() && level != "none";
}

std::string ncclNicChoice() { return settings::kHcaDevices.string().empty() ? trimmedNcclVariable("NCCL_IB_HCA") : ""; }

}  // namespace weft::detail
