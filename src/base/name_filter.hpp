#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::detail {

/// A choice among network interfaces or NICs in NCCL's syntax: prefixes with commas between them. A leading `^`
/// excludes the list, and a `=` after that asks for whole names. Any text is valid, and an empty one allows all.
class NameFilter {
 public:
  explicit NameFilter(std::string_view list);

  bool allows(std::string_view name) const;
  /// Here an item may end in ":port", and then stands for that port alone.
  bool allows(std::string_view name, int port) const;
  /// Whether the answer for this name depends on the port.
  bool namesPortOf(std::string_view name) const;

 private:
  bool matches(std::string_view wanted, std::string_view name) const;

  struct Item {
    std::string whole;
    std::string beforePort;
    int port;  ///< Negative for any.
  };

  bool excluding_ = false;
  bool exact_ = false;
  std::vector<Item> items_;
};

}  // namespace weft::detail
