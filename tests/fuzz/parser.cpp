#include "fuzz/parser.hpp"

#include <algorithm>

namespace weft::fuzz {

void expect(bool holds, std::source_location where) {
  if (holds) return;
  fmt::print(stderr, "the expectation at {}:{} does not hold\n", where.file_name(), where.line());
  std::abort();
}

bool accepts(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const BaseError& error) {
    expect(detail::printable(error.what()) == error.what());
    return false;
  }
}

Token standIn(size_t index) {
  Token name{};
  std::ranges::copy(detail::text("<stand-in {:5}>", index), name.begin());
  return name;
}

Bytes withNames(ByteView input, const std::vector<Token>& names) {
  std::string bytes(input.begin(), input.end());
  for (size_t index = 0; index < names.size(); ++index) {
    const std::string wanted(detail::asText(standIn(index)));
    for (size_t at = 0; (at = bytes.find(wanted, at)) != std::string::npos; at += wanted.size()) {
      bytes.replace(at, wanted.size(), detail::asText(names[index]));
    }
  }
  return bytesOf(bytes);
}

}  // namespace weft::fuzz
