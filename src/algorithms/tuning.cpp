#include "algorithms/tuning.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "algorithms/tuning_text.hpp"
#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/key.hpp"
#include "base/settings.hpp"
#include "base/wire.hpp"

namespace weft::detail {

namespace {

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
