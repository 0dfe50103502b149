#include "base/log.hpp"

#include <pthread.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <mutex>
#include <weft/version.hpp>

#include "base/errors.hpp"
#include "base/nccl_settings.hpp"

namespace weft::detail {

namespace {

// Weft's own logger stays out of spdlog's registry, which belongs to the program.
struct Log {
  std::mutex mutex;
  LogLevel level = LogLevel::Warning;
  std::string file;
  bool toldVersion = false;
  spdlog::logger logger{"weft"};

  void use(spdlog::sink_ptr sink) {
    logger.sinks() = {std::move(sink)};
    logger.set_pattern("%Y-%m-%d %H:%M:%S.%e weft[%P] %l: %v");
    logger.set_level(spdlog::level::trace);
    logger.flush_on(spdlog::level::trace);
  }

  void useFile(const std::string& name) {
    try {
      if (name.empty()) {
        use(std::make_shared<spdlog::sinks::stderr_sink_st>());
      } else {
        use(std::make_shared<spdlog::sinks::basic_file_sink_st>(name));
      }
    } catch (const spdlog::spdlog_ex& error) {
      settings::kLogFile.reject(text("a file that can be written ({})", error.what()));
    }
    file = name;
  }
};

Log& theLog() {
  // Never destroyed: the service thread may log while the process exits.
  static Log& instance = *[] {
    auto* made = new Log;
    made->use(std::make_shared<spdlog::sinks::stderr_sink_st>());
    const auto unlock = [] { theLog().mutex.unlock(); };
    pthread_atfork([] { theLog().mutex.lock(); }, unlock, unlock);
    return made;
  }();
  return instance;
}

}  // namespace

void configureLog() {
  const auto level = static_cast<LogLevel>(settings::kLogLevel.choice());
  const std::string file = settings::kLogFile.string();
  Log& state = theLog();
  const std::scoped_lock lock(state.mutex);
  state.level = level;
  if (file != state.file) state.useFile(file);
  if (level != LogLevel::None && ncclAsksForVersion() && !std::exchange(state.toldVersion, true)) {
    state.logger.log(spdlog::level::info, text("Weft {}", version()));
  }
}

void log(LogLevel level, const std::string& message) noexcept {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  Log& state = theLog();
  const std::scoped_lock lock(state.mutex);
  if (level >= state.level) state.logger.log(kLevels[static_cast<size_t>(level)], message);
}

}  // namespace weft::detail
