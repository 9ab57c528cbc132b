#include <algorithm>
#include <cmath>

#include "support/files.hpp"

#ifdef LUGE_HAS_CSV

namespace {

Batch read_full_batch(const Dataset& dataset) { return data::Loader(dataset, {.batch_size = dataset.size()})[0]; }

bool contains_note(const std::vector<std::string>& notes, std::string_view phrase) {
  return std::ranges::any_of(notes, [&](const std::string& note) { return contains_text(note, phrase); });
}

// Fitted on the first four rows: size has mean 3 and deviation 2, and flat is constant.
data::TableEncoder fit_pet_encoder(const data::EncoderOptions& options = {.target = "pet"}) {
  const TemporaryFile file("size,pet,zone,flat\n1,dog,07,0.1\n5,cat,x,0.1\n1,cat,NA,0.1\n5,dog,x,0.1\n900,owl,y,8\n");
  const io::Table table = io::read_table(file.path, {.missing = {"NA", "-1"}, .text = {"zone"}});
  return data::TableEncoder::from_json(data::TableEncoder(table, std::vector<Index>{0, 1, 2, 3}, options).to_json());
}

std::string generate_table(std::string_view header, Index row_count, FunctionRef<std::string(Index)> format_row) {
  std::string text = fmt::format("{}\n", header);
  for (Index index = 0; index < row_count; ++index) text += format_row(index) + "\n";
  return text;
}

using Names = std::vector<std::string>;

// Trains on the column `y` of a table whose columns `x` and `y` cycle through these values.
data::Tabular load_cyclic_table(const Names& inputs, const Names& targets,
                                const data::TabularOptions& options = {.target = "y"}) {
  const TemporaryFile file(generate_table("x,y", 120, [&](Index row) {
    return fmt::format("{},{}", inputs[row % inputs.size()], targets[row % targets.size()]);
  }));
  return data::tabular(file.path, options);
}

}  // namespace

TEST_CASE("TableEncoder: a deserialized encoder imputes, standardizes and one-hot encodes as fitted") {
  const data::TableEncoder encoder = fit_pet_encoder();
  const data::EncodedTable dataset =
      encoder.samples(TemporaryFile("size,pet,zone,flat\n7,dog,07,0.1\n,cat,y,9\n2,,x,0\n-1,cat,,\n").path);
  CHECK(encoder.features() == 5);
  CHECK(is_bitwise_equal(read_full_batch(dataset).input,
                         tensor<float>({3, 5}, {2, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0})));
  CHECK(is_bitwise_equal(read_full_batch(dataset).target, make_labels({1, 0, 0})));
  CHECK(contains_note(dataset.notes(), "unseen in training, such as \"y\""));
  CHECK(contains_note(dataset.notes(), "1 row with no target"));
  CHECK(encoder.labels(tensor<float>({2, 2}, {0, 1, 1, 0})) == std::vector<std::string>{"dog", "cat"});
  CHECK_THROWS_ERROR(encoder.labels(zeros({1, 2}) / 0), "NaN");
}

TEST_CASE("TableEncoder::inputs: keeps the empty rows that training skips") {
  const auto encode_inputs = [](const data::TableEncoder& encoder, std::string_view text) {
    return read_full_batch(encoder.inputs(TemporaryFile(text).path)).input;
  };
  const auto fit_encoder = [](std::string_view text, bool header) {
    const io::Table table = io::read_table(TemporaryFile(text).path, {.header = header});
    REQUIRE(table.rows() == 2);
    return data::TableEncoder(table, std::vector<Index>{0, 1}, {.target = "-1"});
  };
  const data::TableEncoder header_encoder = fit_encoder("x,y\n1,a\n,\n5,b\n", true);  // x has mean 3 and deviation 2
  for (const char* text : {"x,c\n7,red\n,\n\n-1,blue\n", "x\tc\n7\tred\n\t\n-1\tblue\n", "x\n7\n\"\"\n-1\n",
                           "x\r\n7\r\n\r\n-1\r\n\r\n", "x\n7,0\nNA\n-1,0\n"}) {
    INFO(text);
    CHECK(is_bitwise_equal(encode_inputs(header_encoder, text), tensor<float>({3, 1}, {2, 0, -2})));
  }
  CHECK(is_bitwise_equal(encode_inputs(header_encoder, "x,c\n,\n"), zeros({1, 1})));
  CHECK(
      is_bitwise_equal(encode_inputs(fit_encoder("1,a\n5,b\n", false), ",\n7,a\n,"), tensor<float>({3, 1}, {0, 2, 0})));
}

TEST_CASE("tabular: numeric-looking labels keep their spelling") {
  const auto fit_class_names = [](const Names& label_texts, std::optional<data::Task> task,
                                  std::string_view test_label) {
    const TemporaryFile file(generate_table(
        "x,y", 30, [&](Index row) { return fmt::format("{},{}", row % 7, label_texts[row % label_texts.size()]); }));
    const TemporaryFile test(fmt::format("x,y\n1,{}\n", test_label));
    const data::Tabular datasets = data::tabular(file.path, {.target = "y", .task = task, .test_file = test.path});
    CHECK(is_bitwise_equal(datasets.test.targets(), make_labels({1})));
    return datasets.encoder.target().categories;
  };
  CHECK(fit_class_names({"3.1", "3.10", "3.9"}, data::Task::classification, "3.10") == Names{"3.1", "3.10", "3.9"});
  CHECK(fit_class_names({"007", "12", "NA"}, {}, "12") == Names{"007", "12"});
  CHECK(fit_class_names({"0.0", "1.0", "1"}, {}, "1") == Names{"0.0", "1.0"});
  CHECK(fit_class_names({"10", "2"}, {}, "10.0") == Names{"2", "10"});
}

TEST_CASE("TableEncoder: the target cannot be ignored") {
  CHECK_THROWS_ERROR(fit_pet_encoder({.target = "pet", .ignore = {"1"}}), "'ignore'");
}

TEST_CASE("TableEncoder::inputs: a default missing-value marker that was a value in training stays a value") {
  const io::Table table = io::read_table(TemporaryFile("land,y\nNA,1\nZA,2\n").path, {.missing = {}});
  const data::TableEncoder encoder(table, std::vector<Index>{0, 1}, {.target = "y"});
  CHECK(is_bitwise_equal(read_full_batch(encoder.inputs(TemporaryFile("land\nNA\n").path)).input,
                         tensor<float>({1, 2}, {1, 0})));
}

TEST_CASE("TableEncoder::inputs: columns are matched by name and keep their training types") {
  const data::TableEncoder encoder = fit_pet_encoder();
  const auto encode_inputs = [&](std::string_view text) {
    return read_full_batch(encoder.inputs(TemporaryFile(text).path)).input;
  };
  const Tensor expected = tensor<float>({1, 5}, {2, 0, 1, 0, 0});
  CHECK(is_bitwise_equal(encode_inputs("flat;extra;zone;size\n1;$5;07;7,0\n"), expected));
  CHECK(is_bitwise_equal(encode_inputs("Size,ZONE,flat,pet\n7,07,1,unheard of\n"), expected));
  CHECK_THROWS_ERROR(encode_inputs("size,flat\n7,1\n"), "table.csv", "lacks the column \"zone\"");
  CHECK_THROWS_ERROR(encode_inputs("7,07,1\n8,x,1\n"), "lacks the column", "'header'");
  CHECK_THROWS_ERROR(encode_inputs("size,zone,flat\nbig,x,1\n"), "line 2, column 1", "\"big\"");
  CHECK_THROWS_ERROR(encode_inputs("size,zone,flat\ninf,x,1\n"), "line 2, column 1", "inf");
  CHECK_THROWS_ERROR(encode_inputs("size,zone,flat\n1e300,x,1\n"), "line 2, column 1", "too far");
  CHECK_THROWS_ERROR(encoder.inputs(io::read_table(TemporaryFile("size,zone,flat\n7,07,1\n").path)),
                     "\"zone\" contained text");
  CHECK_THROWS_ERROR(encoder.samples(TemporaryFile("size,zone,flat,pet\n7,x,1,cat\n7,x,1,owl\n").path),
                     "line 3, column 4", "label \"owl\"");
}

TEST_CASE("TableEncoder::inputs: with no header, columns are matched by index, with or without the target") {
  const io::Table table = io::read_table(TemporaryFile("3,1,10\n8,5,30\n3,1,10\n8,5,30\n").path);
  const data::TableEncoder encoder(table, std::vector<Index>{0, 1, 2, 3}, {.target = "0"});
  CHECK(encoder.target().categories == std::vector<std::string>{"3", "8"});
  const auto encode_inputs = [&](std::string_view text) {
    return read_full_batch(encoder.inputs(TemporaryFile(text).path)).input;
  };
  CHECK(is_bitwise_equal(encode_inputs("?,7,0\n"), tensor<float>({1, 2}, {2, -2})));
  CHECK(is_bitwise_equal(encode_inputs("7,0\n"), tensor<float>({1, 2}, {2, -2})));
  CHECK_THROWS_ERROR(encode_inputs("3,7,\n"), "2 columns", "training had 3");
  CHECK(is_bitwise_equal(encoder.samples(TemporaryFile("8.0,7,0\n").path).targets(), make_labels({1})));
}

TEST_CASE("TableEncoder: a regression target is standardized, and values() restores its units") {
  const data::TableEncoder encoder =
      fit_pet_encoder({.target = "size", .task = data::Task::regression, .ignore = {"-1", "zone"}});
  const Batch batch = read_full_batch(encoder.samples(TemporaryFile("size,pet\n7,dog\n").path));
  CHECK(is_bitwise_equal(batch.input, tensor<float>({1, 2}, {0, 1})));
  CHECK(is_bitwise_equal(batch.target, full({1, 1}, 2)));
  CHECK(encoder.values(batch.target) == std::vector{7.0});
  CHECK_THROWS_ERROR(fit_pet_encoder({.target = "pet", .task = data::Task::regression}), "\"pet\" contains text");
  CHECK_THROWS_ERROR(fit_pet_encoder({.target = "4"}), "no column \"4\"");
}

TEST_CASE("guess_task: recurring integers are classes; other numbers are not") {
  const auto is_classification = [](Index row_count, const auto& generate_value) {
    io::Column column;
    for (Index row = 0; row < row_count; ++row) column.values.push_back(generate_value(row));
    return data::guess_task(column) == data::Task::classification;
  };
  CHECK(is_classification(100, [](Index row) { return 3 + row % 6; }));
  CHECK(is_classification(1000, [](Index row) { return row % 100; }));
  CHECK_FALSE(is_classification(100, [](Index row) { return row % 6 * 0.5; }));
  CHECK_FALSE(is_classification(12, [](Index row) { return row * 1000; }));
  CHECK_FALSE(is_classification(1000, [](Index row) { return std::floor(std::sqrt(row)); }));
}

TEST_CASE("tabular: identifiers, dates and free text are excluded, each with a note") {
  const auto format_row = [](Index row) {
    return fmt::format("{},{},u{}x,2024-01-0{},{} Mar 2024,{},,{},{},{}", row, row * 37 % 101, row, row % 3 + 1,
                       row % 2 + 1, row % 10 == 0 ? fmt::format("seen near the gate {}", row % 20) : "", row * row,
                       row % 2 ? "dark red" : "dark_red", row % 3);
  };
  const TemporaryFile file(generate_table("n,UserId,code,day,when,remark,void,acid,colour,y", 60, format_row));
  const data::Tabular dataset = data::tabular(file.path, {.target = "y"});
  CHECK(dataset.encoder.features() == 3);
  for (const char* note :
       {"\"n\": it contains only row numbers", "\"UserId\": it looks like an identifier", "\"code\": it looks like",
        "\"day\": it contains dates", "\"when\": it contains dates", "\"remark\": it contains free text",
        "\"void\": it has no values", "\"dark red\" and \"dark_red\""}) {
    INFO(note);
    CHECK(contains_note(dataset.notes, note));
  }
  CHECK(data::tabular(file.path, {.target = "y", .keep = {"n", "day"}}).encoder.features() == 7);
  CHECK_THROWS_ERROR(data::tabular(file.path, {.target = "code"}), "\"code\"", "too many to be classes");
  CHECK_THROWS_ERROR(data::tabular(file.path, {.target = "void"}), "\"void\" has no values");
}

TEST_CASE("tabular: a fifth of each class is held out, and the encoder is not fitted on those rows") {
  const TemporaryFile file(generate_table("x,y", 51, [](Index row) {
    return fmt::format("{},{}", row * row, row < 40 ? "a" : row < 50 ? "b" : "");
  }));
  const auto [encoder, train, test, notes] = data::tabular(file.path, {.target = "-1"});
  CHECK(is_bitwise_equal(test.targets(), make_labels({0, 0, 0, 0, 0, 0, 0, 0, 1, 1})));
  CHECK(train.size() == 40);
  CHECK(contains_note(notes, "1 row with no target"));
  const Tensor x = read_full_batch(train).input;
  CHECK(std::abs(mean(x).item()) < 1e-6);
  CHECK(std::abs(mean(x * x).item() - 1) < 1e-6);
}

TEST_CASE("tabular: spellings of one category or label share an index, under the most frequent spelling") {
  const data::Tabular datasets = load_cyclic_table({"caf\u00E9", "caf\u00E9", "cafe\u0301", "CAF\u00C9", "tea"},
                                                   {"Yes", "Yes", "Yes", "yes", "\uFF39ES.", "no", "no", "No"});
  CHECK(datasets.encoder.fields()[0].categories == Names{"caf\u00E9", "tea"});
  CHECK(datasets.train.class_names() == Names{"Yes", "no"});
  CHECK(datasets.test.class_names() == Names{"Yes", "no"});
  CHECK(sum(datasets.train.targets()).item() + sum(datasets.test.targets()).item() == 45);
  CHECK(sum(read_full_batch(datasets.train).input).item() == datasets.train.size());
  CHECK(contains_note(datasets.notes, "are merged"));
  CHECK_THROWS_ERROR(load_cyclic_table({"1", "2"}, {"Yes", "yes"}), "only one label");
  CHECK(load_cyclic_table({"1", "2"}, {"0.5", "1.5"}).train.class_names().empty());
}

TEST_CASE("tabular: codes that differ only in case are an error until merge_case is set") {
  for (const Names& codes : {Names{"a", "A", "b"}, Names{"\u0436", "\u0416", "b"}, Names{"AaBb", "aabb", "Cc"}}) {
    CHECK_THROWS_ERROR(load_cyclic_table({"1", "2"}, codes), "\"y\"", codes[0], codes[1], "'merge_case'");
    CHECK_THROWS_ERROR(load_cyclic_table(codes, {"1", "2"}), "\"x\"", "'merge_case'");
    CHECK(load_cyclic_table(codes, codes, {.target = "y", .merge_case = true}).encoder.outputs() == 2);
    CHECK(load_cyclic_table(codes, codes, {.target = "y", .merge_case = false}).encoder.features() == 3);
  }
  const data::TableEncoder letter_encoder =
      load_cyclic_table({"1", "2"}, {"a", "A", "b"}, {.target = "y", .merge_case = false}).encoder;
  CHECK(is_bitwise_equal(letter_encoder.samples(TemporaryFile("x,y\n1,a\n1,A\n").path).targets(), make_labels({1, 0})));
  CHECK_THROWS_ERROR(letter_encoder.samples(TemporaryFile("x,y\n1,B\n").path), "label \"B\"");
}

TEST_CASE("TableEncoder: another file's names, categories and labels match across case, form and a period") {
  const TemporaryFile file("R\u00E9gion,pay\n\u00CEle,<=50K\nStra\u00DFe,>50K\n");
  const data::TableEncoder encoder(io::read_table(file.path, {.header = true}), std::vector<Index>{0, 1},
                                   {.target = "pay"});
  const data::EncodedTable dataset =
      encoder.samples(TemporaryFile("RE\u0301GION,Pay\nSTRASSE,>50K.\ni\u0302le,<=50k\nother,<=50K.\n").path);
  CHECK(is_bitwise_equal(read_full_batch(dataset).input, tensor<float>({3, 2}, {1, 0, 0, 1, 0, 0})));
  CHECK(is_bitwise_equal(dataset.targets(), make_labels({1, 0, 0})));
  CHECK(contains_note(dataset.notes(), "\"STRASSE\" is read as"));
  CHECK(contains_note(dataset.notes(), "1 cell with a category unseen in training"));
}

TEST_CASE("TableEncoder: a column with several categories, all unseen in training, is an error") {
  const data::TableEncoder encoder = load_cyclic_table({"Male", "Female"}, {"a", "b"}).encoder;
  CHECK_THROWS_ERROR(encoder.inputs(TemporaryFile("x\nM\nF\nNA\n").path), "\"x\"", "\"M\"", "\"Male\"");
  CHECK_THROWS_ERROR(encoder.inputs(TemporaryFile("x\n0\n1\n").path), "\"x\"", "'ignore'");
  CHECK(is_bitwise_equal(read_full_batch(encoder.inputs(TemporaryFile("x\nother\n").path)).input, zeros({1, 2})));
}

TEST_CASE("tabular: integer labels keep all their digits") {
  const Names accounts{"18446744073709551616", "18446744073709551617", "7"};
  const data::TableEncoder encoder = load_cyclic_table(accounts, accounts).encoder;
  CHECK(encoder.target().categories == accounts);
  CHECK(encoder.features() == 3);
  CHECK_THROWS_ERROR(encoder.samples(TemporaryFile("x,y\n7,18446744073709551618\n").path), "label");
}

TEST_CASE("TableEncoder: rounding error is not variance, and true variance is kept at any magnitude") {
  const auto fit_deviation = [](const Names& values) {
    const TemporaryFile file(fmt::format("x,y\n{},a\n{},b\n", values[0], values[1]));
    return data::TableEncoder(io::read_table(file.path), std::vector<Index>{0, 1}, {.target = "y"})
        .fields()[0]
        .deviation;
  };
  CHECK(fit_deviation({"0.9999999999999998", "1.0000000000000004"}) == 0);
  CHECK(fit_deviation({"-1.1e20", "-1.1000000000000002e20"}) == 0);
  CHECK(fit_deviation({"1000000000000000", "1000000000000002"}) == 1);
  CHECK(fit_deviation({"1700000000.25", "1700000000.75"}) == 0.25);
  CHECK(fit_deviation({"-1e-200", "1e-200"}) == 1e-200);
  CHECK(fit_deviation({"-1e200", "1e200"}) == 1e200);
}

// Each file has an encoder that luge saved in format version 1, and the tensors that it encoded from the two tables.
TEST_CASE("TableEncoder::from_json: a stored encoder of version 1 reproduces its original tensors") {
  for (const char* target : {"grade", "price"}) {
    const io::Safetensors stored =
        io::read_safetensors(get_fixture_path(fmt::format("table_encoder/{}_v1.safetensors", target)));
    const auto encoder = data::TableEncoder::from_json(stored.metadata.at("encoder"));
    CHECK(encoder.to_json() == stored.metadata.at("encoder"));
    for (const std::string name : {"train", "new"}) {
      const auto find_stored = [&](const char* suffix) {
        return std::ranges::find(stored.tensors, name + suffix, &Parameter::name)->value;
      };
      const Batch batch = read_full_batch(encoder.samples(get_fixture_path(fmt::format("table_encoder/{}.csv", name))));
      CHECK(is_bitwise_equal(batch.input, find_stored(".input")));
      CHECK(is_bitwise_equal(batch.target, find_stored(".target")));
    }
  }
}

TEST_CASE("TableEncoder::from_json: rejects a damaged encoder") {
  const std::string saved = fit_pet_encoder().to_json();
  CHECK_THROWS_ERROR(data::TableEncoder::from_json(saved.substr(1)), "damaged");
  CHECK_THROWS_ERROR(data::TableEncoder::from_json(replace_all(saved, "target", "input")), "one target");
  CHECK_THROWS_ERROR(data::TableEncoder::from_json(replace_all(saved, "false", "true")), "damaged");
}

#endif
