#include "cli/bench/svg.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace weft::cli {

namespace {

/// Names of hardware and libraries come in no known encoding, and one bad byte would void the whole file. So past
/// ASCII, only the signs of units get through.
std::string escapedForXml(std::string_view words) {
  std::string escaped;
  for (size_t at = 0; at < words.size(); ++at) {
    const char c = words[at];
    if (const std::string_view pair = words.substr(at, 2); pair == "µ" || pair == "×") {
      escaped += pair;
      ++at;
    } else if (c == '<' || c == '>' || c == '&') {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else {
      escaped += c >= ' ' && c <= '~' ? c : '?';
    }
  }
  return escaped;
}

}  // namespace

void Svg::text(Point at, std::string_view classes, std::string_view words) {
  shapes_ +=
      fmt::format("<text class='{}' x='{:.1f}' y='{:.1f}'>{}</text>\n", classes, at.x, at.y, escapedForXml(words));
}

void Svg::line(const std::vector<Point>& points, std::string_view classes) {
  std::string list;
  for (const Point& point : points) list += fmt::format("{}{:.1f},{:.1f}", list.empty() ? "" : " ", point.x, point.y);
  shapes_ += fmt::format("<polyline class='{}' points='{}'/>\n", classes, list);
}

void Svg::dot(Point at, double radius, std::string_view classes) {
  shapes_ += fmt::format("<circle class='{}' cx='{:.1f}' cy='{:.1f}' r='{}'/>\n", classes, at.x, at.y, radius);
}

void Svg::box(Point corner, Point opposite, std::string_view classes) {
  shapes_ += fmt::format("<rect class='{}' x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{:.1f}'/>\n", classes,
                         std::min(corner.x, opposite.x), std::min(corner.y, opposite.y),
                         std::abs(corner.x - opposite.x), std::abs(corner.y - opposite.y));
}

std::string Svg::document(Point size, std::string_view title, std::string_view styleSheet) const {
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' role='img' width='{0:.0f}' height='{1:.0f}' "
      "viewBox='0 0 {0:.0f} {1:.0f}'>\n<title>{2}</title>\n<style>{3}</style>\n"
      "<rect class='card' x='0.5' y='0.5' width='{4:.0f}' height='{5:.0f}' rx='6'/>\n{6}</svg>\n",
      size.x, size.y, escapedForXml(title), styleSheet, size.x - 1, size.y - 1, shapes_);
}

}  // namespace weft::cli
