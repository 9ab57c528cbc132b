// The HTML training report.
#include <algorithm>
#include <cmath>

#include <luge/io/plot.hpp>
#include <luge/mpi/world.hpp>
#include <luge/train/metrics.hpp>
#include <luge/train/reports.hpp>

#include "train/history_columns.hpp"

namespace luge {
namespace {

using io::escape_markup;

constexpr Index max_matrix_classes = 50;
constexpr Index max_listed_errors = 30;
constexpr Index max_history_rows = 500;

constexpr std::string_view stylesheet = R"(
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; margin: 2em auto; padding: 0 1.5em; max-width: 88em }
h1 { font-size: 1.6em; margin-bottom: .5em; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin: 1.8em 0 .5em }
dl { display: flex; flex-wrap: wrap; gap: .8em 2.5em }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 34em), 1fr)); gap: 1em }
dt, p { color: #666 }
dd { margin: 0; font-size: 1.35em }
svg { max-width: 100%; height: auto; align-self: center }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .7em; text-align: right; border-bottom: 1px solid #eee }
th { font-weight: 600 }
th.up { writing-mode: vertical-rl; transform: rotate(180deg); text-align: left; padding: .5em .25em }
thead th { vertical-align: bottom }
)";

std::string format_number(double value) {
  return value == std::round(value) && std::abs(value) < 1e15 ? fmt::format("{:.0f}", value)
                                                              : fmt::format("{:.4g}", value);
}

std::string render_element(std::string_view tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>", tag, escape_markup(text));
}

std::string render_table(std::string_view head, std::string_view body) {
  return fmt::format("<div class=\"wide\"><table><thead><tr>{}</tr></thead>\n<tbody>\n{}</tbody></table></div>\n", head,
                     body);
}

std::string render_summary(const History& history) {
  const auto render_item = [](std::string_view name, double value) {
    return "<div>" + render_element("dt", name) + render_element("dd", format_number(value)) + "</div>";
  };
  double seconds = 0;
  for (const EpochRecord& record : history) seconds += record.seconds;
  const EpochRecord& last = history.back();
  std::string items = render_item("epochs", static_cast<double>(last.epoch)) +
                      render_item("steps", static_cast<double>(last.step)) +
                      render_item("seconds of training", seconds) + render_item("last loss", last.loss);
  for (const auto& [name, value] : last.scores) items += render_item("last " + name, value);
  return "<dl>" + items + "</dl>\n";
}

std::string render_chart(const History& history, const std::string& title, const std::vector<std::string>& columns) {
  std::vector<std::vector<double>> epochs(columns.size()), values(columns.size());
  double low = INFINITY, high = 0;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    for (const EpochRecord& record : history) {
      const std::optional<double> value = find_column_value(record, columns[i]);
      if (!value) continue;
      epochs[i].push_back(static_cast<double>(record.epoch));
      values[i].push_back(*value);
      low = std::min(low, *value);
      high = std::max(high, *value);
    }
  }
  io::Plot plot{{.title = title,
                 .x = {.label = "epoch"},
                 .y = {.log = title == "loss" && low > 0 && high > 30 * low},
                 .width = 520,
                 .height = 320}};
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const io::SeriesOptions series{.label = columns[i], .width = values[i].size() == 1 ? 3 : 1.6};
    values[i].size() == 1 ? plot.points(epochs[i], values[i], series) : plot.line(epochs[i], values[i], series);
  }
  return plot.svg();
}

// `loss`, `val_loss` and `test_loss` share a chart.
std::string render_charts(const History& history) {
  std::map<std::string, std::vector<std::string>> groups{{"loss", {"loss"}}};
  const std::vector<std::string> columns = list_columns(history);
  for (const std::string& column : std::span(columns).subspan(field_names.size())) {
    const bool has_split_prefix =
        column.starts_with("val_") || column.starts_with("test_") || column.starts_with("train_");
    groups[has_split_prefix ? column.substr(column.find('_') + 1) : column].push_back(column);
  }
  std::string figures = render_chart(history, "loss", groups.extract("loss").mapped());
  for (const auto& [title, group] : groups) figures += render_chart(history, title, group);
  return "<h2>Curves</h2>\n<div class=\"charts\">\n" + figures + render_chart(history, "learning rate", {"lr"}) +
         "</div>\n";
}

class ConfusionReport {
 public:
  explicit ConfusionReport(const ReportOptions& options)
      : scores_(metrics::class_scores(options.confusion)),
        cells_(options.confusion.to_vector<double>()),
        names_(options.class_names),
        class_count_(std::ssize(scores_)) {
    require(names_.empty() || std::ssize(names_) == class_count_,
            "write_report: the confusion matrix has {} classes, but class_names has {} entries", class_count_,
            names_.size());
    while (std::ssize(names_) < class_count_) names_.push_back(std::to_string(names_.size()));
  }

  std::string render() const {
    const bool shows_matrix = class_count_ <= max_matrix_classes;
    std::string head = "<th></th>", body;
    for (Index prediction = 0; shows_matrix && prediction < class_count_; ++prediction)
      head += fmt::format("<th{}>{}</th>", has_long_names() ? " class=\"up\"" : "", escape_markup(names_[prediction]));
    head += "<th>precision</th><th>recall</th><th>F1</th><th>samples</th>";
    for (Index label = 0; label < class_count_; ++label) {
      body += "<tr>" + render_element("th", names_[label]);
      for (Index prediction = 0; shows_matrix && prediction < class_count_; ++prediction)
        body += render_shaded_cell(label, prediction);
      const metrics::ClassScore& score = scores_[label];
      body += fmt::format("<td>{:.3f}</td><td>{:.3f}</td><td>{:.3f}</td><td>{}</td></tr>\n", score.precision,
                          score.recall, score.f1, format_number(score.support));
    }
    if (!shows_matrix)
      return "<h2>Most frequent errors</h2>\n" + render_top_errors() + "<h2>Classes</h2>\n" + render_table(head, body);
    return "<h2>Confusion matrix</h2>\n<p>A row for each true class, a column for each prediction.</p>\n" +
           render_table(head, body);
  }

 private:
  bool has_long_names() const {
    return std::ranges::any_of(names_, [](const std::string& name) { return name.size() > 4; });
  }

  // The square root makes small fractions, such as the errors, visible.
  std::string render_shaded_cell(Index label, Index prediction) const {
    const double count = cells_[label * class_count_ + prediction];
    const double shade = count > 0 ? std::sqrt(count / scores_[label].support) : 0;
    return fmt::format("<td style=\"background:rgba({},{:.2f});color:{}\">{}</td>",
                       label == prediction ? "0,90,160" : "200,70,0", shade,
                       shade > 0.7 ? "#fff"
                       : count > 0 ? "#222"
                                   : "#999",
                       format_number(count));
  }

  std::string render_top_errors() const {
    std::vector<Index> errors;
    for (Index i = 0; i < std::ssize(cells_); ++i) {
      if (cells_[i] > 0 && i / class_count_ != i % class_count_) errors.push_back(i);
    }
    std::ranges::stable_sort(errors, std::greater{}, [&](Index i) { return cells_[i]; });
    errors.resize(std::min(std::ssize(errors), max_listed_errors));
    std::string body;
    for (const Index i : errors) {
      body += "<tr>" + render_element("td", names_[i / class_count_]) + render_element("td", names_[i % class_count_]) +
              render_element("td", format_number(cells_[i])) + "</tr>\n";
    }
    return render_table("<th>true class</th><th>prediction</th><th>samples</th>", body);
  }

  std::vector<metrics::ClassScore> scores_;
  std::vector<double> cells_;
  std::vector<std::string> names_;
  Index class_count_;
};

std::string render_history_table(const History& history) {
  const std::vector<std::string> columns = list_columns(history);
  std::string head, body;
  for (const std::string& column : columns) head += render_element("th", column);
  const Index stride = ceil_div(std::ssize(history), max_history_rows);
  for (Index row = (std::ssize(history) - 1) % stride; row < std::ssize(history); row += stride) {
    body += "<tr>";
    for (const std::string& column : columns) {
      const std::optional<double> value = find_column_value(history[row], column);
      body += render_element("td", value ? format_number(*value) : "");
    }
    body += "</tr>\n";
  }
  return "<h2>History</h2>\n" + (stride > 1 ? fmt::format("<p>One epoch in {}.</p>\n", stride) : "") +
         render_table(head, body);
}

}  // namespace

void write_report(const History& history, const Path& path, const ReportOptions& options) {
  if (mpi::rank() > 0) return;
  std::string body = render_element("h1", options.title) + '\n';
  body += history.empty() ? "<p>No epoch is finished.</p>\n" : render_summary(history) + render_charts(history);
  if (options.confusion.defined()) body += ConfusionReport(options).render();
  if (!history.empty()) body += render_history_table(history);
  io::write_file(path, fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
{}
<style>{}</style>
</head>
<body>
{}</body>
</html>
)",
                                   render_element("title", options.title), stylesheet, body));
}

}  // namespace luge
