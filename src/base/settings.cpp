#include "base/settings.hpp"

#include <charconv>
#include <cstdlib>

#include "base/errors.hpp"
#include "base/nccl_settings.hpp"

namespace weft::detail {

namespace {

struct Given {
  std::string variable;
  std::string value;
};

std::string& defaultTimeout() {
  static auto& seconds = *new std::string(settings::kTimeout.fallback);
  return seconds;
}

Given lookUp(const Setting& setting) {
  const std::string own = text("WEFT_{}", setting.name);
  if (std::string value = environment(own); !value.empty()) return {own, std::move(value)};
  if (setting.sharedWithMscclpp) {
    const std::string theirs = text("MSCCLPP_{}", setting.name);
    if (std::string value = environment(theirs); !value.empty()) return {theirs, std::move(value)};
  }
  for (const char* variable : ncclVariablesFor(setting)) {
    if (std::string value = translateNcclVariable(variable, setting); !value.empty())
      return {variable, std::move(value)};
  }
  return {own, setting.name == settings::kTimeout.name ? defaultTimeout() : std::string(setting.fallback)};
}

template <class Number>
std::optional<Number> parseNumber(std::string_view value) {
  Number number{};
  const char* end = std::to_address(value.end());
  const auto [stop, error] = std::from_chars(std::to_address(value.begin()), end, number);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

std::optional<bool> parseFlag(std::string_view word) {
  const std::string value = lowerCase(word);
  if (value == "1" || value == "true" || value == "on" || value == "yes") return true;
  if (value == "0" || value == "false" || value == "off" || value == "no") return false;
  return std::nullopt;
}

}  // namespace

std::string environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): only on callers' threads
  return value != nullptr ? std::string(trimmed(value)) : "";
}

std::string configFolder() {
  // The XDG specification has a relative folder passed over.
  if (const std::string folder = environment("XDG_CONFIG_HOME"); folder.starts_with('/')) return folder + "/weft";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.config/weft";
}

std::optional<int> parseInteger(std::string_view value) { return parseNumber<int>(value); }

std::string Setting::string() const { return lookUp(*this).value; }

std::string Setting::variable() const { return lookUp(*this).variable; }

bool Setting::flag() const {
  if (const std::optional<bool> isOn = parseFlag(string())) return *isOn;
  reject("on or off (also 1, 0, true, false, yes, no)");
}

std::string Setting::path() const {
  const std::string value = string();
  const std::optional<bool> isOn = parseFlag(value);
  if (isOn.value_or(false)) reject("the name of a file, or none");
  return isOn.has_value() || lowerCase(value) == "none" ? "" : value;
}

int Setting::choice() const {
  const std::string value = lowerCase(string());
  std::istringstream words(lowerCase(choices));
  std::string word;
  for (int index = 0; std::getline(words, word, ','); ++index) {
    if (trimmed(word) == value) return index;
  }
  reject(text("one of {}", choices));
}

void setDefaultTimeout(std::string seconds) { defaultTimeout() = std::move(seconds); }

Duration Setting::seconds() const {
  const double value = parseNumber<double>(string()).value_or(0);
  if (!(value >= 0.001)) reject("a number of seconds, 0.001 or more");
  return bounded(std::chrono::duration<double>(value));
}

std::optional<int> Setting::integer() const {
  const std::string value = string();
  const std::optional<int> number = parseInteger(value);
  if (!number && !value.empty()) reject("a whole number");
  return number;
}

std::optional<int> Setting::integerIn(int lowest, int highest) const {
  const std::optional<int> number = integer();
  if (number && (*number < lowest || *number > highest)) reject(text("from {} to {}", lowest, highest));
  return number;
}

void Setting::reject(std::string_view expected) const {
  const Given given = lookUp(*this);
  throwInvalid("{} is \"{}\", but must be {}", given.variable, printable(given.value), expected);
}

std::string settings::markdownTable() {
  std::string table = "| setting | default | meaning |\n|---|---|---|\n";
  for (const Setting* setting : kAll) {
    table +=
        text("| `WEFT_{}`{} | {} | {}{} |\n", setting->name, setting->sharedWithMscclpp ? " †" : "", setting->fallback,
             setting->meaning, setting->choices.empty() ? "" : text(" One of {}.", setting->choices));
  }
  return table;
}

}  // namespace weft::detail
