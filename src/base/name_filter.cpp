#include "base/name_filter.hpp"

#include <algorithm>

#include "base/settings.hpp"
#include "base/text.hpp"

namespace weft::detail {

NameFilter::NameFilter(std::string_view list) : excluding_(list.starts_with('^')) {
  list.remove_prefix(excluding_ ? 1 : 0);
  exact_ = list.starts_with('=');
  list.remove_prefix(exact_ ? 1 : 0);
  std::istringstream words{std::string(list)};
  for (std::string word; std::getline(words, word, ',');) {
    Item item{std::string(trimmed(word)), "", -1};
    std::istringstream fields(item.whole);
    std::string port;  // Fields after it do not bear on the choice.
    std::getline(std::getline(fields, item.beforePort, ':'), port, ':');
    item.port = parseInteger(port).value_or(-1);
    if (!item.beforePort.empty()) items_.push_back(std::move(item));
  }
}

bool NameFilter::allows(std::string_view name) const {
  const auto names = [&](const Item& item) { return matches(item.whole, name); };
  return items_.empty() || std::ranges::any_of(items_, names) != excluding_;
}

bool NameFilter::allows(std::string_view name, int port) const {
  const auto names = [&](const Item& item) {
    return matches(item.beforePort, name) && (item.port < 0 || item.port == port);
  };
  return items_.empty() || std::ranges::any_of(items_, names) != excluding_;
}

bool NameFilter::namesPortOf(std::string_view name) const {
  return std::ranges::any_of(items_,
                             [&](const Item& item) { return item.port >= 0 && matches(item.beforePort, name); });
}

bool NameFilter::matches(std::string_view wanted, std::string_view name) const {
  return exact_ ? name == wanted : name.starts_with(wanted);
}

}  // namespace weft::detail
