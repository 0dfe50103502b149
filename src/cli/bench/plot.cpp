#include "cli/bench/plot.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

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

struct Point {
  double x;
  double y;
};

/// A picture that is drawn in order, from the top left. Each shape takes its look from `classes` of the style sheet.
class Svg {
 public:
  /// `at` is on the base line.
  void text(Point at, std::string_view classes, std::string_view words) {
    shapes_ +=
        fmt::format("<text class='{}' x='{:.1f}' y='{:.1f}'>{}</text>\n", classes, at.x, at.y, escapedForXml(words));
  }

  void line(const std::vector<Point>& points, std::string_view classes) {
    std::string list;
    for (const Point& point : points) list += fmt::format("{}{:.1f},{:.1f}", list.empty() ? "" : " ", point.x, point.y);
    shapes_ += fmt::format("<polyline class='{}' points='{}'/>\n", classes, list);
  }

  void dot(Point at, double radius, std::string_view classes) {
    shapes_ += fmt::format("<circle class='{}' cx='{:.1f}' cy='{:.1f}' r='{}'/>\n", classes, at.x, at.y, radius);
  }

  /// Between any two opposite corners.
  void box(Point corner, Point opposite, std::string_view classes) {
    shapes_ += fmt::format("<rect class='{}' x='{:.1f}' y='{:.1f}' width='{:.1f}' height='{:.1f}'/>\n", classes,
                           std::min(corner.x, opposite.x), std::min(corner.y, opposite.y),
                           std::abs(corner.x - opposite.x), std::abs(corner.y - opposite.y));
  }

  /// On a card of the class `card`. `title` is for those who cannot see it.
  std::string document(Point size, std::string_view title, std::string_view styleSheet) const {
    return fmt::format(
        "<svg xmlns='http://www.w3.org/2000/svg' role='img' width='{0:.0f}' height='{1:.0f}' "
        "viewBox='0 0 {0:.0f} {1:.0f}'>\n<title>{2}</title>\n<style>{3}</style>\n"
        "<rect class='card' x='0.5' y='0.5' width='{4:.0f}' height='{5:.0f}' rx='6'/>\n{6}</svg>\n",
        size.x, size.y, escapedForXml(title), styleSheet, size.x - 1, size.y - 1, shapes_);
  }

 private:
  std::string shapes_;
};

// The card is opaque, because a page's theme need not be the one that the picture is told of.
constexpr std::string_view kStyleSheet = R"(
text { font: 12px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #59636e }
polyline { fill: none; stroke-linejoin: round }
.card { fill: #ffffff; stroke: #d1d9e0 }
.grid { stroke: #e6eaef }
.axis { stroke: #818b98 }
.title { font-size: 16px; font-weight: 600 }
.title, .strong { fill: #1f2328 }
.small { font-size: 11px }
.middle { text-anchor: middle }
.end { text-anchor: end }
.weft { fill: #0969da }
.peer { fill: #d1570d }
.weft-line { stroke: #0969da; stroke-width: 2.5 }
.peer-line { stroke: #d1570d; stroke-width: 2; stroke-dasharray: 6 3 }
@media (prefers-color-scheme: dark) {
  text { fill: #9198a1 }
  .card { fill: #0d1117; stroke: #3d444d }
  .grid { stroke: #262c36 }
  .title, .strong { fill: #f0f6fc }
  .weft { fill: #4493f8 }
  .peer { fill: #f0883e }
  .weft-line { stroke: #4493f8 }
  .peer-line { stroke: #f0883e }
}
)";

// In pixels. The width is that of a README.
constexpr double kPlotWidth = 830;
constexpr double kPlotMargin = 20;
constexpr double kTextLine = 17;
constexpr double kCharacterWidth = 6.3;

struct LogScale {
  double low;
  double high;
  double bottom;
  double top;

  double yOf(double value) const { return bottom + (top - bottom) * std::log(value / low) / std::log(high / low); }
};

std::vector<double> roundTimesOn(const LogScale& scale) {
  const std::vector<double> steps = scale.high / scale.low > 100 ? std::vector{1.0} : std::vector{1.0, 2.0, 5.0};
  std::vector<double> times;
  for (int power = static_cast<int>(std::floor(std::log10(scale.low))); std::pow(10.0, power) <= scale.high; ++power) {
    for (const double step : steps) {
      const double time = step * std::pow(10.0, power);
      if (time >= scale.low && time <= scale.high) times.push_back(time);
    }
  }
  return times;
}

std::string timeText(double microseconds) {
  if (microseconds >= 1e6) return fmt::format("{:g} s", microseconds / 1e6);
  return microseconds >= 1e3 ? fmt::format("{:g} ms", microseconds / 1e3) : fmt::format("{:g} µs", microseconds);
}

std::vector<std::string> wrapped(const std::string& line, size_t columns) {
  std::vector<std::string> lines;
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    if (lines.empty() || lines.back().size() + word.size() >= columns) {
      lines.push_back(word);
    } else {
      lines.back() += " " + word;
    }
  }
  return lines;
}

/// Draws one panel, from the top down.
class PanelPainter {
 public:
  PanelPainter(Svg& svg, const Plot::Panel& panel, const std::string& peer, Point corner, double width)
      : svg_(svg),
        panel_(panel),
        peer_(peer),
        edge_(corner.x),
        left_(corner.x + 50),
        right_(corner.x + width),
        slot_((right_ - left_) / static_cast<double>(panel.rows.size())),
        y_(corner.y) {}

  /// Returns where it ends.
  double paint() {
    paintHeading();
    paintTimes();
    paintSizes();
    if (!peer_.empty()) paintRatios();
    return y_;
  }

 private:
  double xOf(size_t row) const { return left_ + (static_cast<double>(row) + 0.5) * slot_; }

  /// Every how many rows there is room for the labels of a size and its ratio.
  size_t labelStride() const {
    size_t longest = 3;
    for (const Row& row : panel_.rows) longest = std::max(longest, sizeText(row.bytes).size());
    return static_cast<size_t>(std::ceil(kCharacterWidth * static_cast<double>(longest + 2) / slot_));
  }

  void paintHeading() {
    y_ += 16;
    svg_.text({edge_, y_}, "title", panel_.title);
    double x = right_;
    const auto addKey = [&](const std::string& name, const std::string& look) {
      x -= 8.5 * static_cast<double>(name.size());
      svg_.text({x, y_}, "strong", name);
      svg_.line({{x - 33, y_ - 4}, {x - 7, y_ - 4}}, look + "-line");
      svg_.dot({x - 20, y_ - 4}, 3, look);
      x -= 46;
    };
    if (!peer_.empty()) addKey(peer_, "peer");
    addKey("Weft", "weft");
    y_ += kTextLine + 2;
    svg_.text({edge_, y_}, "note", "Time for a call, by its size in bytes. Lower is better.");
    y_ += 16;
  }

  void paintTimes() {
    std::vector<double> weft;
    std::vector<double> peer;
    for (const Row& row : panel_.rows) {
      weft.push_back(row.weft.call);
      if (row.peer) peer.push_back(row.peer->call);
    }
    std::vector<double> all = weft;
    all.insert(all.end(), peer.begin(), peer.end());
    const double height = std::min(0.5 * (right_ - left_), 280.0);
    // With this much room, even a single time has two round ones near it.
    constexpr double kRoom = 2.3;
    const LogScale scale{std::ranges::min(all) / kRoom, std::ranges::max(all) * kRoom, y_ + height, y_};
    for (const double time : roundTimesOn(scale)) paintLevel(scale.yOf(time), "grid", timeText(time));
    svg_.line({{left_, scale.bottom}, {right_, scale.bottom}}, "axis");
    paintCurve(peer, scale, "peer");
    paintCurve(weft, scale, "weft");
    y_ += height;
  }

  void paintLevel(double y, std::string_view look, const std::string& label) {
    svg_.line({{left_, y}, {right_, y}}, look);
    svg_.text({left_ - 8, y + 4}, "end", label);
  }

  void paintCurve(const std::vector<double>& times, const LogScale& scale, const std::string& look) {
    std::vector<Point> points;
    points.reserve(times.size());
    for (const double time : times) points.push_back({xOf(points.size()), scale.yOf(time)});
    if (points.size() > 1) svg_.line(points, look + "-line");
    for (const Point& point : points) svg_.dot(point, slot_ < 16 ? 2.5 : 3.5, look);
  }

  void paintSizes() {
    for (size_t row = 0; row < panel_.rows.size(); row += labelStride()) {
      svg_.line({{xOf(row), y_}, {xOf(row), y_ + 4}}, "axis");
      svg_.text({xOf(row), y_ + kTextLine + 1}, "middle", sizeText(panel_.rows[row].bytes));
    }
    y_ += kTextLine + 4;
  }

  /// Bars that rise from 1 where Weft is faster, and fall where it is slower.
  void paintRatios() {
    constexpr double kHeight = 56;
    y_ += kTextLine + 6;
    svg_.text({edge_, y_}, "note", fmt::format("{}'s time over Weft's", peer_));
    if (panel_.meanRatio) {
      svg_.text({right_, y_}, "strong end", fmt::format("{:.2f}× in the geometric mean", *panel_.meanRatio));
    }
    y_ += kTextLine + 6;
    const auto [worst, best] = std::ranges::minmax(panel_.rows, {}, &Row::ratio);
    const LogScale scale{std::min(worst.ratio(), 1.0), std::max(best.ratio(), 2.0), y_ + kHeight, y_};
    const double even = scale.yOf(1);
    const double half = std::min(0.32 * slot_, 14.0);
    const size_t stride = labelStride();
    for (size_t row = 0; row < panel_.rows.size(); ++row) {
      const double ratio = panel_.rows[row].ratio();
      svg_.box({xOf(row) - half, even}, {xOf(row) + half, scale.yOf(ratio)}, ratio < 1 ? "peer" : "weft");
      if (row % stride != 0) continue;
      // A label may be wider than its bar, and must clear the neighbours.
      double highest = std::max(ratio, 1.0);
      if (stride > 1 && row > 0) highest = std::max(highest, panel_.rows[row - 1].ratio());
      if (stride > 1 && row + 1 < panel_.rows.size()) highest = std::max(highest, panel_.rows[row + 1].ratio());
      const int decimals = ratio < 0.995 ? 2 : (ratio < 9.95 ? 1 : 0);
      svg_.text({xOf(row), scale.yOf(highest) - 4}, "strong small middle", fmt::format("{:.{}f}", ratio, decimals));
    }
    paintLevel(even, "axis", "1×");
    y_ += kHeight + 4;
  }

  Svg& svg_;
  const Plot::Panel& panel_;
  const std::string& peer_;
  const double edge_;
  const double left_;  ///< Of the charts, past their labels.
  const double right_;
  const double slot_;  ///< The width that each row has.
  double y_;
};

}  // namespace

std::string drawSvg(const Plot& plot) {
  constexpr double kGap = 28;
  constexpr double kInnerWidth = kPlotWidth - 2 * kPlotMargin;
  const size_t columns = plot.panels.size() > 1 ? 2 : 1;
  const double pitch = (kInnerWidth + kGap) / static_cast<double>(columns);
  Svg svg;
  double top = kPlotMargin;
  double bottom = top;
  for (size_t index = 0; index < plot.panels.size(); ++index) {
    const size_t column = index % columns;
    if (column == 0 && index > 0) top = bottom + kGap;
    const Point corner{kPlotMargin + pitch * static_cast<double>(column), top};
    bottom = PanelPainter(svg, plot.panels[index], plot.peer, corner, pitch - kGap).paint();
  }
  std::vector<std::string> caption = plot.caption;
  if (std::ranges::any_of(plot.panels, [](const Plot::Panel& panel) { return panel.meanRatio.has_value(); })) {
    caption.emplace_back("The mean is that of the ratios at 1K, 16K, 256K, 4M and 64M.");
  }
  bottom += 12;
  for (const std::string& paragraph : caption) {
    for (const std::string& line : wrapped(paragraph, static_cast<size_t>(kInnerWidth / kCharacterWidth))) {
      bottom += kTextLine;
      svg.text({kPlotMargin, bottom}, "note", line);
    }
  }
  const std::string title =
      fmt::format("Times of Weft{}: {}", plot.peer.empty() ? "" : " and " + plot.peer, plot.caption.front());
  return svg.document({kPlotWidth, std::ceil(bottom + kPlotMargin)}, title, kStyleSheet);
}

}  // namespace weft::cli
