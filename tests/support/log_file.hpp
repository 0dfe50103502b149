#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace weft::test {

/// A file for the log of a test's processes. Make it before them.
class LogFile {
 public:
  LogFile() = default;
  ~LogFile() {
    std::error_code ignored;
    std::filesystem::remove(path_, ignored);
  }
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;

  /// The calling process logs here, from its next communicator or team on.
  void use() const {
    setenv("WEFT_LOG_FILE", path_.c_str(), 1);
    setenv("WEFT_LOG_LEVEL", "warn", 1);
  }

  std::string read() const {
    std::string text;
    std::getline(std::ifstream(path_), text, '\0');
    return text;
  }
  bool has(const std::string& words) const { return read().find(words) != std::string::npos; }

 private:
  const std::string path_ = std::filesystem::temp_directory_path() / ("weft-test-log-" + std::to_string(getpid()));
};

}  // namespace weft::test
