// Charts as SVG text.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <luge/core/function_ref.hpp>
#include <luge/io/file.hpp>

namespace luge::io {

/// Escapes `text` for an XML or HTML element or quoted attribute. Characters that are invalid in XML (control
/// characters, malformed UTF-8) become U+FFFD.
std::string escape_markup(std::string_view text);

struct PlotAxis {
  std::string label{};
  bool log = false;
  /// By default, the axis covers the data.
  std::optional<double> min{};
  std::optional<double> max{};
};

struct PlotOptions {
  std::string title{};
  PlotAxis x{};
  PlotAxis y{};
  int width = 560;  ///< In pixels, excluding the legend on the right.
  int height = 360;
};

struct SeriesOptions {
  std::string label{};  ///< If empty, the series is omitted from the legend.
  std::string color{};  ///< Any SVG color; by default, the next one in the palette.
  double width = 1.6;   ///< The line width, or the point radius.
  double opacity = 1;
  bool dashed = false;
};

/// One chart. A value that cannot be plotted (not finite, or not positive on a log axis) leaves a gap.
///
///     io::Plot{{.title = "Loss", .y = {.log = true}}}.line(epochs, losses, {.label = "Adam"}).save("loss.svg");
class Plot {
 public:
  explicit Plot(PlotOptions options = {});

  Plot& line(std::vector<double> x, std::vector<double> y, SeriesOptions options = {});
  Plot& points(std::vector<double> x, std::vector<double> y, SeriesOptions options = {});
  /// Adds the contour lines of `height(x, y)` at `levels`, by default eight quantiles of its values. Requires `min` and
  /// `max` on both axes.
  Plot& contours(FunctionRef<double(double x, double y)> height, std::vector<double> levels = {},
                 SeriesOptions options = {.color = "#c4c4c4", .width = 1});

  /// Returns an `<svg>` element with no ids, styles or scripts, which is valid as a file and inline in HTML.
  std::string svg() const;
  void save(const Path& path) const { write_file(path, svg()); }

  /// The size of the figure in pixels.
  int width() const;
  int height() const { return options_.height; }

 private:
  struct Series {
    std::vector<double> x, y;
    SeriesOptions options;
    bool is_line;
  };

  Plot& add_series(Series series);

  PlotOptions options_;
  std::vector<Series> series_;
  std::size_t used_color_count_ = 0;
};

/// Returns one SVG figure with `panels` in a row-major grid of `columns` columns.
std::string svg(std::span<const Plot> panels, int columns = 2);

}  // namespace luge::io
