#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::cli {

struct Point {
  double x;
  double y;
};

/// A picture that is drawn in order, from the top left. Each shape takes its look from `classes` of the style sheet.
class Svg {
 public:
  /// `at` is on the base line.
  void text(Point at, std::string_view classes, std::string_view words);
  void line(const std::vector<Point>& points, std::string_view classes);
  void dot(Point at, double radius, std::string_view classes);
  /// Between any two opposite corners.
  void box(Point corner, Point opposite, std::string_view classes);

  /// On a card of the class `card`. `title` is for those who cannot see it.
  std::string document(Point size, std::string_view title, std::string_view styleSheet) const;

 private:
  std::string shapes_;
};

}  // namespace weft::cli
