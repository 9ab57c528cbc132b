#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include <luge/core/error.hpp>
#include <luge/io/plot.hpp>

#include "io/plot_scale.hpp"

namespace luge::io {
namespace {

constexpr std::array palette{"#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd",
                             "#8c564b", "#e377c2", "#555555", "#a8a915", "#17becf"};
constexpr int left_margin = 68, right_margin = 18, top_margin = 32, bottom_margin = 46;
constexpr int char_width = 7, legend_row_height = 18, legend_marker_width = 30;

struct Point {
  double x, y;
};

template <class... Args>
void append(std::string& text, fmt::format_string<const Args&...> format, const Args&... arguments) {
  fmt::format_to(std::back_inserter(text), format, arguments...);
}

std::string make_svg_document(int width, int height, std::string_view contents) {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" font-family="sans-serif" )"
      R"(font-size="12" fill="#222"><rect width="{0}" height="{1}" fill="#fff"/>)"
      "\n{2}</svg>\n",
      width, height, contents);
}

void check_axis(const PlotAxis& axis, char name) {
  for (const auto& limit : {axis.min, axis.max}) {
    require(!limit || (std::isfinite(*limit) && (!axis.log || *limit > 0)),
            "Plot: the {}{} axis cannot have a min or max of {}", axis.log ? "logarithmic " : "", name,
            limit.value_or(0));
  }
  require(!axis.min || !axis.max || *axis.min < *axis.max, "Plot: the {} axis's min must be below its max", name);
}

/// Returns SVG path data through `points`, with a gap at each NaN. Consecutive points in one pixel column are decimated
/// to their endpoints and extrema, which bounds the file size of a long series.
std::string format_line_path(std::span<const Point> points) {
  std::string data;
  for (auto first = points.begin(); first != points.end();) {
    const auto end = std::find_if(first + 1, points.end(), [&](Point p) { return !(std::abs(p.x - first->x) < 0.5); });
    if (!std::isnan(first->x)) {
      const bool starts_segment = first == points.begin() || std::isnan(first[-1].x);
      const auto [low, high] = std::ranges::minmax_element(first, end, {}, &Point::y);
      append(data, "{}{:.1f} {:.1f}", starts_segment ? 'M' : ' ', first->x, first->y);
      auto last = first;
      for (const auto vertex : {std::min(low, high), std::max(low, high), end - 1}) {
        if (std::exchange(last, vertex) != vertex) append(data, " {:.1f} {:.1f}", vertex->x, vertex->y);
      }
      if (starts_segment && last == first && (end == points.end() || std::isnan(end->x)))
        data += "h.1";  // an isolated point
    }
    first = end;
  }
  return data;
}

/// Each point is a stroke of almost zero length with round caps.
std::string format_scatter_path(std::span<const Point> points) {
  std::string data;
  for (const Point& point : points) {
    if (!std::isnan(point.x)) append(data, "M{:.1f} {:.1f}h.1", point.x, point.y);
  }
  return data;
}

void append_series(std::string& out, std::span<const Point> points, const SeriesOptions& options, bool is_line) {
  append(out,
         R"(<path fill="none" stroke="{}" stroke-width="{}" opacity="{}" stroke-linecap="round" )"
         R"(stroke-linejoin="round"{} d="{}"/>)"
         "\n",
         escape_markup(options.color), options.width * (is_line ? 1 : 2), options.opacity,
         options.dashed && is_line ? R"( stroke-dasharray="5 4")" : "",
         is_line ? format_line_path(points) : format_scatter_path(points));
}

void append_text(std::string& out, Point origin, std::string_view anchor, std::string_view text,
                 std::string_view style = "") {
  if (text.empty()) return;
  append(out, "<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\"{}>{}</text>\n", origin.x, origin.y, anchor, style,
         escape_markup(text));
}

}  // namespace

Plot::Plot(PlotOptions options) : options_(std::move(options)) {
  require(options_.width >= 150 && options_.height >= 120 && std::max(options_.width, options_.height) <= 20000,
          "Plot: the size must be from 150 x 120 to 20000 x 20000, got {} x {}", options_.width, options_.height);
  check_axis(options_.x, 'x');
  check_axis(options_.y, 'y');
}

Plot& Plot::add_series(Series series) {
  require(series.x.size() == series.y.size(), "Plot: series \"{}\" has {} x values and {} y values",
          series.options.label, series.x.size(), series.y.size());
  if (series.options.color.empty()) {
    series.options.dashed |= used_color_count_ / palette.size() % 2 == 1;
    series.options.color = palette[used_color_count_++ % palette.size()];
  }
  series_.push_back(std::move(series));
  return *this;
}

Plot& Plot::line(std::vector<double> x, std::vector<double> y, SeriesOptions options) {
  return add_series({std::move(x), std::move(y), std::move(options), true});
}

Plot& Plot::points(std::vector<double> x, std::vector<double> y, SeriesOptions options) {
  return add_series({std::move(x), std::move(y), std::move(options), false});
}

int Plot::width() const {
  std::size_t max_label_length = 0;
  for (const Series& series : series_) max_label_length = std::max(max_label_length, series.options.label.size());
  return options_.width +
         (max_label_length == 0 ? 0 : legend_marker_width + char_width * static_cast<int>(max_label_length) + 18);
}

std::string Plot::svg() const {
  Scale x_scale(options_.x), y_scale(options_.y);
  const auto is_visible = [&](const Series& series, std::size_t i) {
    return x_scale.is_plottable(series.x[i]) && y_scale.is_plottable(series.y[i]);
  };
  for (const Series& series : series_) {
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      if (is_visible(series, i)) x_scale.include_value(series.x[i]), y_scale.include_value(series.y[i]);
    }
  }
  x_scale.update_limits();
  y_scale.update_limits();

  const int frame_width = options_.width - left_margin - right_margin,
            frame_height = options_.height - top_margin - bottom_margin;
  std::string out;
  std::string grid;
  for (const auto& [fraction, label] : x_scale.compute_ticks(std::max(frame_width / 60, 3))) {
    append(grid, "M{:.1f} {}v{}", left_margin + fraction * frame_width, top_margin, frame_height);
    append_text(out, {left_margin + fraction * frame_width, top_margin + frame_height + 16.0}, "middle", label);
  }
  for (const auto& [fraction, label] : y_scale.compute_ticks(std::max(frame_height / 36, 3))) {
    append(grid, "M{} {:.1f}h{}", left_margin, top_margin + (1 - fraction) * frame_height, frame_width);
    append_text(out, {left_margin - 6, top_margin + (1 - fraction) * frame_height + 4}, "end", label);
  }
  append(out, "<path stroke=\"#eee\" d=\"{}\"/>\n", grid);
  append_text(out, {left_margin + frame_width / 2.0, 20}, "middle", options_.title,
              R"( font-size="13" font-weight="bold")");
  append_text(out, {left_margin + frame_width / 2.0, options_.height - 10.0}, "middle", options_.x.label);
  append_text(out, {-top_margin - frame_height / 2.0, 15}, "middle", options_.y.label, R"*( transform="rotate(-90)")*");

  // An inner <svg> clips its contents, and needs no id.
  append(out, "<svg x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\">\n", left_margin, top_margin, frame_width,
         frame_height);
  const auto to_pixels = [](double fraction, int size) { return std::clamp(fraction, -1e3, 1e3) * size; };
  for (const Series& series : series_) {
    std::vector<Point> points(series.x.size(), {NAN, NAN});
    for (std::size_t i = 0; i < points.size(); ++i) {
      if (is_visible(series, i))
        points[i] = {to_pixels(x_scale.normalize(series.x[i]), frame_width),
                     to_pixels(1 - y_scale.normalize(series.y[i]), frame_height)};
    }
    append_series(out, points, series.options, series.is_line);
  }
  append(out, "</svg>\n<rect x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\" fill=\"none\" stroke=\"#888\"/>\n",
         left_margin, top_margin, frame_width, frame_height);

  const auto legend_entry_count =
      std::ranges::count_if(series_, [](const Series& series) { return !series.options.label.empty(); });
  const double row_height = std::min<double>(
      legend_row_height, (options_.height - top_margin) / (static_cast<double>(legend_entry_count) + 1));
  Point origin{options_.width - 4.0, top_margin + 8};
  for (const Series& series : series_) {
    if (series.options.label.empty()) continue;
    const std::array marker{Point{origin.x + (series.is_line ? 0 : 11), origin.y}, Point{origin.x + 22, origin.y}};
    append_series(out, std::span(marker).first(series.is_line ? 2 : 1), series.options, series.is_line);
    append_text(out, {origin.x + legend_marker_width, origin.y + 4}, "start", series.options.label);
    origin.y += row_height;
  }
  return make_svg_document(width(), height(), out);
}

std::string svg(std::span<const Plot> panels, int columns) {
  require(!panels.empty() && columns > 0,
          "svg: expected at least one panel and columns > 0, got {} panels and columns = {}", panels.size(), columns);
  std::vector<int> widths(std::min<std::size_t>(columns, panels.size()));
  for (std::size_t i = 0; i < panels.size(); ++i)
    widths[i % columns] = std::max(widths[i % columns], panels[i].width());
  std::string out;
  int x = 0, y = 0, width = 0, height = 0;
  for (std::size_t i = 0; i < panels.size(); ++i) {
    if (i % columns == 0) x = 0, y = height;
    append(out, "<g transform=\"translate({} {})\">{}</g>\n", x, y, panels[i].svg());
    x += widths[i % columns];
    width = std::max(width, x);
    height = std::max(height, y + panels[i].height());
  }
  return make_svg_document(width, height, out);
}

}  // namespace luge::io
