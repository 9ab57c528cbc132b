// Contour lines by marching squares.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include <luge/core/error.hpp>
#include <luge/io/plot.hpp>

#include "io/plot_scale.hpp"

namespace luge::io {
namespace {

constexpr int cells_per_side = 80, corners_per_side = cells_per_side + 1;

/// Two adjacent grid corners, the lower index first.
using Edge = std::pair<int, int>;

/// Maps each edge that `level` crosses to the one or two edges that the contour connects it to.
std::map<Edge, std::vector<Edge>> find_crossings(const std::vector<double>& heights, double level) {
  std::map<Edge, std::vector<Edge>> links;
  for (int cell = 0; cell < corners_per_side * cells_per_side; ++cell) {
    const std::array corners{cell, cell + 1, cell + corners_per_side + 1, cell + corners_per_side, cell};
    if (cell % corners_per_side == cells_per_side) continue;
    if (!std::ranges::all_of(corners, [&](int corner) { return std::isfinite(heights[corner]); })) continue;
    std::vector<Edge> crossed;
    for (int i = 0; i < 4; ++i) {
      if ((heights[corners[i]] < level) != (heights[corners[i + 1]] < level))
        crossed.emplace_back(std::minmax(corners[i], corners[i + 1]));
    }
    for (std::size_t i = 0; i < crossed.size(); ++i) links[crossed[i]].push_back(crossed[i ^ 1]);
  }
  return links;
}

/// Quadratically spaced quantiles of `heights` yield evenly spaced contours around a minimum.
std::vector<double> compute_default_levels(std::vector<double> heights) {
  std::erase_if(heights, [](double value) { return !std::isfinite(value); });
  std::ranges::sort(heights);
  std::vector<double> levels;
  for (std::size_t i = 1; i <= 8 && !heights.empty(); ++i) levels.push_back(heights[heights.size() * i * i / 72]);
  return levels;
}

}  // namespace

Plot& Plot::contours(FunctionRef<double(double, double)> height, std::vector<double> levels, SeriesOptions options) {
  require(options_.x.min && options_.x.max && options_.y.min && options_.y.max,
          "Plot: contours need the min and max of both axes");
  const Scale x_scale(options_.x), y_scale(options_.y);
  const auto get_x_fraction = [](int corner) {
    return std::div(corner, corners_per_side).rem / double{cells_per_side};
  };
  const auto get_y_fraction = [](int corner) {
    return std::div(corner, corners_per_side).quot / double{cells_per_side};
  };
  std::vector<double> heights(corners_per_side * corners_per_side);
  for (int corner = 0; corner < corners_per_side * corners_per_side; ++corner)
    heights[corner] = height(x_scale.denormalize(get_x_fraction(corner)), y_scale.denormalize(get_y_fraction(corner)));
  if (levels.empty()) levels = compute_default_levels(heights);

  std::vector<double> x, y;
  for (const double level : levels) {
    auto links = find_crossings(heights, level);
    const auto trace_contour = [&](Edge edge) {
      for (;;) {
        const auto [a, b] = edge;
        const double fraction = (level - heights[a]) / (heights[b] - heights[a]);
        x.push_back(x_scale.denormalize(std::lerp(get_x_fraction(a), get_x_fraction(b), fraction)));
        y.push_back(y_scale.denormalize(std::lerp(get_y_fraction(a), get_y_fraction(b), fraction)));
        std::vector<Edge>& neighbors = links.at(edge);
        if (neighbors.empty()) break;
        const Edge next = neighbors.back();
        std::erase(neighbors, next);
        std::erase(links.at(next), std::exchange(edge, next));
      }
      x.push_back(NAN);
      y.push_back(NAN);
    };
    // Trace open contours from their endpoints first, then the closed ones.
    for (const std::size_t degree : {1, 2}) {
      for (const auto& [edge, neighbors] : links) {
        if (neighbors.size() == degree) trace_contour(edge);
      }
    }
  }
  return line(std::move(x), std::move(y), std::move(options));
}

}  // namespace luge::io
