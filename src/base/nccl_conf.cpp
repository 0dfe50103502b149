#include "base/nccl_conf.hpp"

#include <pwd.h>

#include <fstream>

#include "base/errors.hpp"
#include "base/per_process.hpp"
#include "base/settings.hpp"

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

}  // namespace weft::detail
