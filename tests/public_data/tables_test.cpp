// Well-known tables as published, in the subdirectory `tables` of LUGE_TEST_DATA. The counts are from pandas.
#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "support/support.hpp"

namespace {

Path get_table_path(std::string_view name) { return Path(std::getenv("LUGE_TEST_DATA")) / "tables" / name; }

}  // namespace

TEST_CASE("tabular: each public table loads with only the option target") {
  struct Expected {
    const char *file, *target;
    Index row_count, column_count, missing_count, feature_count, output_count;
  };
  for (const Expected& expected : {
           Expected{"auto-mpg.data", "mpg", 398, 9, 6, 7, 1},
           Expected{"california-housing.csv", "median_house_value", 20640, 10, 207, 8 + 5, 1},
           Expected{"iris.csv", "-1", 150, 5, 0, 4, 3},
           Expected{"mnist_train_100.csv", "0", 100, 785, 0, 784, 10},
           Expected{"penguins.csv", "species", 344, 8, 19, 5 + 3 + 3, 3},
           Expected{"penguins_raw.csv", "Species", 344, 17, 336, 7 + 3 + 1 + 3 + 1 + 2 + 3, 3},
           Expected{"winequality-red.csv", "quality", 1599, 12, 0, 11, 6},
           Expected{"winequality-red-decimal-comma.csv", "quality", 1599, 12, 0, 11, 6},
       }) {
    INFO(std::string(expected.file));
    const io::Table table = io::read_table(get_table_path(expected.file));
    CHECK(table.rows() == expected.row_count);
    CHECK(table.columns.size() == expected.column_count);
    Index missing_count = 0;
    for (const io::Column& column : table.columns)
      missing_count += std::ranges::count_if(column.values, [](double value) { return std::isnan(value); });
    CHECK(missing_count == expected.missing_count);

    const auto [encoder, train, test, notes] =
        data::tabular(get_table_path(expected.file), {.target = expected.target});
    CHECK(train.size() + test.size() == expected.row_count);
    CHECK(encoder.features() == expected.feature_count);
    CHECK(encoder.outputs() == expected.output_count);
    for (const Batch& batch : data::Loader(test)) CHECK(all_finite(batch.input));
  }
}

TEST_CASE("read_table: the wine table is identical with decimal points and decimal commas") {
  CHECK(is_bitwise_equal(io::read_table(get_table_path("winequality-red.csv")).to_tensor(f64),
                         io::read_table(get_table_path("winequality-red-decimal-comma.csv")).to_tensor(f64)));
}
