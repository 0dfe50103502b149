#include "algorithms/tuning_table.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <iterator>
#include <ranges>
#include <utility>

#include "algorithms/registry.hpp"
#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/key.hpp"
#include "base/log.hpp"
#include "base/serialization.hpp"
#include "base/settings.hpp"

namespace weft::detail {

namespace {

constexpr std::string_view kTuningMark = "weft-tuning";
constexpr int kTuningVersion = 1;
constexpr std::string_view kTuningLegend =
    "# The algorithm of an all-reduce within a host, as `weft tune` measured it. `auto` is the built-in choice.\n"
    "# device, ranks, largest size in bytes, algorithm\n";
constexpr uint64_t kLargestTunedSize = uint64_t{1} << 60;
constexpr std::string_view kSizeUnits = "KMG";

void replaceEach(std::string& value, std::string_view wanted, std::string_view with) {
  std::string result;
  size_t done = 0;
  for (size_t at = 0; (at = value.find(wanted, done)) != std::string::npos; done = at + wanted.size()) {
    result.append(value, done, at - done).append(with);
  }
  value = result.append(value, done);
}

std::vector<std::string> splitLines(std::string contents) {
  replaceEach(contents, "\xef\xbb\xbf", "");  // A byte order mark; files that were joined have several.
  replaceEach(contents, "\r\n", "\n");
  std::ranges::replace(contents, '\r', '\n');
  std::vector<std::string> lines;
  std::istringstream stream(contents);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

/// Those before any comment.
std::vector<std::string> splitWords(std::string_view line) {
  std::string rest(line.substr(0, line.find('#')));
  // What is copied from a page or a chat has these for spaces.
  for (const char* space : {"\u00a0", "\u2007", "\u2009", "\u202f", "\u3000"}) replaceEach(rest, space, " ");
  std::istringstream stream(rest);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string quotedWord(std::string_view word) {
  constexpr size_t kLongest = 32;
  std::string shown = printable(word.substr(0, kLongest));
  std::ranges::replace_if(shown, [](unsigned char c) { return c > '~'; }, '?');
  return text("\"{}{}\"", shown, word.size() > kLongest ? "..." : "");
}

bool areForSameTeams(const TuningRow& a, const TuningRow& b) { return a.onGpu == b.onGpu && a.ranks == b.ranks; }

/// Reads a table's lines in their order.
class TuningParser {
 public:
  explicit TuningParser(std::string_view path) : path_(path) {}

  /// Returns the line's row, if it is one.
  std::optional<TuningRow> take(std::string_view line) {
    ++line_;
    if (line.find('\0') != std::string_view::npos) refuse("this is not UTF-8 text; save the file as that");
    const std::vector<std::string> words = splitWords(line);
    if (words.empty()) return std::nullopt;
    if (!hasVersion_ || lowerCase(words[0]) == kTuningMark) {
      checkVersion(words);
      hasVersion_ = true;
      return std::nullopt;
    }
    TuningRow row = rowOf(words);
    const Choice& first =
        choices_.try_emplace({row.onGpu, row.ranks, row.bytes}, Choice{row.algorithm, line_}).first->second;
    if (first.algorithm != row.algorithm) refuse(text("line {} gives this size another algorithm", first.line));
    return row;
  }

  bool hasVersion() const { return hasVersion_; }

  std::vector<TuningRow> fewestRows() const {
    std::vector<TuningRow> rows;
    // From the largest size down, since what lies past a team's last row has the built-in choice.
    for (const auto& [key, choice] : std::views::reverse(choices_)) {
      const auto [onGpu, ranks, bytes] = key;
      const TuningRow row{onGpu, ranks, bytes, choice.algorithm};
      const std::string_view above =
          !rows.empty() && areForSameTeams(rows.back(), row) ? std::string_view(rows.back().algorithm) : kBuiltInChoice;
      if (row.algorithm != above) rows.push_back(row);
    }
    std::ranges::reverse(rows);
    return rows;
  }

 private:
  struct Choice {
    std::string algorithm;
    int line;
  };

  [[noreturn]] void refuse(std::string_view reason) const {
    throwInvalid("the tuning table {}, line {}: {}", printable(path_), line_, reason);
  }

  void checkVersion(const std::vector<std::string>& words) const {
    const int version = words.size() > 1 && lowerCase(words[0]) == kTuningMark ? parseInteger(words[1]).value_or(0) : 0;
    if (version > kTuningVersion) {
      refuse(text("it has version {}, and this Weft reads only {}; use a newer Weft, or remove it and run weft tune",
                  version, kTuningVersion));
    }
    if (version < 1 || words.size() > 2) {
      refuse(text("expected the version, as in \"{} {}\"", kTuningMark, kTuningVersion));
    }
  }

  TuningRow rowOf(const std::vector<std::string>& words) const {
    if (words.size() != 4) {
      refuse(text("a row has 4 words, as in \"cpu 2 64K mirror\", and this one has {}", words.size()));
    }
    const std::string device = lowerCase(words[0]);
    if (device != "cpu" && device != "gpu") refuse(text("the device is {}, not cpu or gpu", quotedWord(words[0])));
    const int ranks = parseInteger(words[1]).value_or(0);
    if (ranks < 2 || ranks > kMaxRanks) {
      refuse(text("the ranks are {}, not a number from 2 to {}", quotedWord(words[1]), kMaxRanks));
    }
    const uint64_t bytes = parseSize(words[2]).value_or(0);
    if (bytes == 0 || bytes > kLargestTunedSize) {
      refuse(text("{} is not a size, such as 512, 64K or 1M", quotedWord(words[2])));
    }
    TuningRow row{device == "gpu", ranks, bytes, lowerCase(words[3])};
    if (row.algorithm == kBuiltInChoice) return row;
    if (!isWellFormedName(row.algorithm, false))
      refuse(text("{} is not the name of an algorithm", quotedWord(words[3])));
    const std::vector<std::string> names = algorithmNames(Collective::AllReduce);
    if (std::ranges::count(names, row.algorithm) == 0) {
      // Programs share the table, and only some may register this algorithm.
      log(LogLevel::Warning,
          text("the tuning table {}, line {}: the algorithm is {}, not one of {}, {}; using the built-in choice",
               printable(path_), line_, quotedWord(words[3]), kBuiltInChoice, fmt::join(names, ", ")));
      return row;
    }
    if (!supportsAllReduce(row.algorithm, row.onGpu, ranks, bytes)) {
      refuse(text("{} cannot carry {} among {} {} ranks", row.algorithm, sizeText(bytes), ranks, device));
    }
    return row;
  }

  std::string_view path_;
  int line_ = 0;
  bool hasVersion_ = false;
  std::map<std::tuple<bool, int, uint64_t>, Choice> choices_;
};

constexpr size_t kMaxTuningBytes = 256 << 10;

/// Nothing if there is no such file.
std::optional<std::string> readTuningFile(const std::string& path) {
  const auto refuse = [&](std::string_view reason) {
    throwInvalid("could not read the tuning table {}: {}", printable(path), reason);
  };
  // Opening a pipe would otherwise wait for its writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0 && errno == ENOENT) return std::nullopt;
  if (descriptor < 0) refuse(describeErrno(errno));
  const File file(descriptor);
  struct stat facts{};
  if (fstat(file.get(), &facts) != 0 || !S_ISREG(facts.st_mode)) refuse("it is not a regular file");
  if (std::cmp_greater(facts.st_size, kMaxTuningBytes)) refuse(text("it is larger than {}", sizeText(kMaxTuningBytes)));

  std::string contents(facts.st_size, '\0');
  for (size_t done = 0; done < contents.size();) {
    const ssize_t count = read(file.get(), &contents[done], contents.size() - done);
    if (count <= 0) refuse(count < 0 ? describeErrno(errno) : "it was changed meanwhile");
    done += count;
  }
  return contents;
}

}  // namespace

bool supportsAllReduce(std::string_view algorithm, bool onGpu, int ranks, uint64_t bytes) {
  const AlgorithmSet all(registeredAlgorithms(), onGpu);
  for (int type = 0; type < kDataTypeCount; ++type) {
    const CheckedCall call{.collective = Collective::AllReduce, .bytes = bytes, .type = static_cast<DataType>(type)};
    if (all.find(algorithm, {ranks, onGpu, 1}, call) != nullptr) return true;
  }
  return false;
}

std::optional<uint64_t> parseSize(std::string_view word) {
  std::string letters = lowerCase(word);
  std::erase(letters, ' ');
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(letters.data(), letters.data() + letters.size(), number);
  std::string_view suffix = std::string_view(letters).substr(end - letters.data());
  size_t shift = 0;
  if (const size_t unit = suffix.empty() ? std::string::npos : lowerCase(kSizeUnits).find(suffix.front());
      unit != std::string::npos) {
    shift = 10 * (unit + 1);
    suffix.remove_prefix(suffix.substr(1) == "ib" ? 2 : 1);
  }
  if (error != std::errc() || !(suffix.empty() || suffix == "b")) return std::nullopt;
  return number > UINT64_MAX >> shift ? UINT64_MAX : number << shift;
}

std::string sizeText(uint64_t bytes) {
  std::string unit;
  for (const char larger : kSizeUnits) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return std::to_string(bytes) + unit;
}

std::vector<TuningRow> parseTuning(std::string_view contents, std::string_view path) {
  TuningParser parser(path);
  for (const std::string& line : splitLines(std::string(contents))) parser.take(line);
  return parser.fewestRows();
}

std::string replaceTuningRows(std::string_view contents, std::string_view path, const std::vector<TuningRow>& rows,
                              std::string_view note) {
  TuningParser parser(path);
  std::string result;
  for (const std::string& line : splitLines(std::string(contents))) {
    const std::optional<TuningRow> old = parser.take(line);
    const auto replacesIt = [&](const TuningRow& row) { return old && areForSameTeams(row, *old); };
    if (std::ranges::none_of(rows, replacesIt)) result += line + "\n";
  }
  if (!parser.hasVersion()) result += text("{} {}\n{}", kTuningMark, kTuningVersion, kTuningLegend);
  for (const TuningRow& row : rows) {
    result += text("{} {:2} {:>5} {}", row.onGpu ? "gpu" : "cpu", row.ranks, sizeText(row.bytes), row.algorithm);
    result += &row == rows.data() && !note.empty() ? text("  # {}\n", printable(note)) : "\n";
  }
  return result;
}

std::string tuningPath() {
  if (!settings::kTuning.string().empty()) return settings::kTuning.path();
  const std::string folder = configFolder();
  return folder.empty() ? "" : folder + "/tuning";
}

Tuning Tuning::load() {
  const std::string path = tuningPath();
  // A service may run with the HOME of another user, which it cannot look into.
  if (path.empty() || (settings::kTuning.string().empty() && access(path.c_str(), F_OK) != 0)) return {};
  const std::optional<std::string> contents = readTuningFile(path);
  if (!contents) settings::kTuning.reject("a file that exists, or none");
  return {path, parseTuning(*contents, path)};
}

uint64_t Tuning::fingerprint() const {
  Writer writer;
  for (const TuningRow& row : rows)
    writer.put<uint8_t>(row.onGpu).put(row.ranks).put(row.bytes).putBytes(row.algorithm);
  return hashOf(writer.take());
}

std::vector<TuningRow> Tuning::rowsFor(bool onGpu, int ranks) const {
  std::vector<TuningRow> found = rows;
  std::erase_if(found, [&](const TuningRow& row) { return row.onGpu != onGpu || row.ranks != ranks; });
  return found;
}

std::string tuningWith(const std::string& path, const std::vector<TuningRow>& rows, std::string_view note) {
  std::string contents = replaceTuningRows(readTuningFile(path).value_or(""), path, rows, note);
  if (contents.size() > kMaxTuningBytes) {
    throwInvalid("the tuning table {} would grow past {}", printable(path), sizeText(kMaxTuningBytes));
  }
  return contents;
}

}  // namespace weft::detail
