#include <algorithm>
#include <cmath>
#include <sstream>

#include "support/support.hpp"

namespace {

// The frame is 100 x 100 pixels, so pixel coordinates are percentages of the axes.
io::Plot make_square_plot(io::PlotAxis x, io::PlotAxis y) {
  return io::Plot{{.x = std::move(x), .y = std::move(y), .width = 186, .height = 178}};
}

std::string get_first_path(const io::Plot& plot) {
  const std::string svg = plot.svg();
  const std::size_t start = svg.find(" d=\"", svg.find("<path fill")) + 4;
  return svg.substr(start, svg.find('"', start) - start);
}

}  // namespace

TEST_CASE("Plot::line: maps values to pixels, with gaps at those that cannot be plotted") {
  CHECK(get_first_path(make_square_plot({.min = 0, .max = 10}, {.min = -1, .max = 1}).line({0, 5, 10}, {-1, 0.5, 1})) ==
        "M0.0 100.0 50.0 25.0 100.0 0.0");
  CHECK(get_first_path(make_square_plot({.min = 0, .max = 10}, {.log = true, .min = 0.01, .max = 100})
                           .line({0, 1, 2, 3, 4, 5, 6}, {1, 10, 0, 0.1, NAN, 100, 1})) ==
        "M0.0 50.0 10.0 25.0M30.0 75.0h.1M50.0 0.0 60.0 50.0");
}

TEST_CASE("Plot: axes have ticks at round values") {
  const std::string svg = io::Plot{{.y = {.log = true}}}.line({0, 0.3}, {1e-3, 10}).svg();
  for (const char* label : {">0<", ">0.15<", ">0.3<", ">0.001<", ">10<"}) CHECK(contains_text(svg, label));
}

TEST_CASE("escape_markup: titles, labels and colors are escaped") {
  const std::string text = "</text><script>\"&'\x01\xff é";
  const std::string escaped = "&lt;/text&gt;&lt;script&gt;&quot;&amp;&#39;\uFFFD\uFFFD é";
  CHECK(io::escape_markup(text) == escaped);
  const std::string svg = io::Plot{{.title = text, .x = {.label = text}, .y = {.label = text}}}
                              .line({0, 1}, {0, 1}, {.label = text, .color = text})
                              .svg();
  CHECK(contains_text(svg, escaped));
  CHECK_FALSE(contains_text(svg, "<script"));
}

TEST_CASE("Plot: empty, constant and extreme series yield finite coordinates") {
  for (const bool log : {false, true}) {
    for (const std::vector<double>& values : std::vector<std::vector<double>>{{},
                                                                              {0},
                                                                              {3, 3},
                                                                              {NAN, INFINITY},
                                                                              {-1.7e308, 1.7e308},
                                                                              {5e-324, 1e-323},
                                                                              {1, 1 + 1e-15},
                                                                              {1e-320, 1e308}}) {
      const std::string svg = io::Plot{{.x = {.log = log}, .y = {.log = log, .min = 2}}}.line(values, values).svg();
      CHECK_FALSE(contains_text(svg, "nan"));
      CHECK_FALSE(contains_text(svg, "inf"));
    }
  }
}

TEST_CASE("Plot::line: a long series is decimated and keeps its extrema") {
  std::vector<double> x(200000), y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = i, y[i] = i == 123456 ? 1 : 0.1 * std::sin(i);
  const std::string path = get_first_path(make_square_plot({}, {.min = -1, .max = 1}).line(x, y));
  CHECK(path.size() < 10000);
  CHECK(contains_text(path, " 0.0 "));
}

TEST_CASE("Plot::contours: the contour of a cone is a circle") {
  io::Plot plot = make_square_plot({.min = -1, .max = 1}, {.min = -1, .max = 1});
  std::string path = get_first_path(plot.contours([](double x, double y) { return std::hypot(x, y); }, {0.61}));
  std::ranges::replace(path, 'M', ' ');
  std::istringstream numbers(path);
  int count = 0;
  for (double x = 0, y = 0; numbers >> x >> y; ++count) REQUIRE(std::abs(std::hypot(x - 50, y - 50) - 30.5) < 0.1);
  CHECK(count > 100);
}

TEST_CASE("svg: panels are laid out in row-major order") {
  const std::string svg = io::svg(std::vector(3, io::Plot{{.width = 200, .height = 150}}), 2);
  CHECK(contains_text(svg, "viewBox=\"0 0 400 300\""));
  CHECK(contains_text(svg, "translate(200 0)"));
  CHECK(contains_text(svg, "translate(0 150)"));
}

TEST_CASE("Plot: rejects invalid series, axes and sizes") {
  CHECK_THROWS_ERROR(io::Plot{}.line({1, 2}, {1}, {.label = "loss"}), "loss", "2 x values");
  CHECK_THROWS_ERROR((io::Plot{{.y = {.log = true, .min = 0}}}), "logarithmic y axis");
  CHECK_THROWS_ERROR((io::Plot{{.x = {.min = 1, .max = 1}}}), "x axis", "below");
  CHECK_THROWS_ERROR(io::Plot{{.width = 0}}, "size");
  CHECK_THROWS_ERROR(io::Plot{}.contours([](double x, double) { return x; }), "min and max");
}
