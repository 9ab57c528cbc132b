// Tables under each kind of option, read and encoded; and a saved encoder, which then encodes a table.
#include <algorithm>

#include "fuzz.hpp"

namespace {

constexpr char saved_encoder = '\xFF';
constexpr std::string_view animals =
    "kind,mass,home\ncat,4.5,flat\ndog,NA,\"farm, old\"\ncat,3e0,farm\ndog,21,flat\ncat,5,flat\ndog,30,farm\n";

io::TableOptions make_options(unsigned choice) {
  io::TableOptions options;
  if (const unsigned delimiter = choice % 4; delimiter > 0) options.delimiter = ",; "[delimiter - 1];
  if ((choice & 4U) != 0) options.decimal = ',';
  if ((choice & 8U) != 0) options.header = (choice & 16U) != 0;
  if ((choice & 32U) != 0) options.skip_lines = options.skip_footer = 1;
  if ((choice & 64U) != 0) options.text = {"-1"};
  if ((choice & 128U) != 0) options.quote = (choice & 16U) != 0 ? '\'' : '\0';
  return options;
}

void encode_table(const data::TableEncoder& encoder, const Path& path, const io::TableOptions& options) {
  const data::EncodedTable inputs = encoder.inputs(path, options);
  require(inputs.size() > 0, "there are no rows");
  check_invariant(inputs.batch(std::array{inputs.size() - 1}).input.shape() == Shape{1, encoder.features()},
                  "a row has the encoder's number of features");
  encoder.samples(path, options);
}

}  // namespace

std::vector<std::string> make_seeds() {
  std::vector<std::string> inputs;
  for (const std::string_view table : {
           animals,
           std::string_view("'y'\t'x'\n'Yes'\t'9007199254740993'\n'no'\t'1'\n'YES.'\t'2'\n'no'\t'1'\n'no'\t'3'\n"),
           std::string_view("\xEF\xBB\xBFsize;price\r\n1,5;1.000,25\r\n2,5;12,5\r\n-3,25;7\r\n4,5;8\r\n5,5;1\r\n"),
           std::string_view("1.5  2\t\"a b\"\n2.5 ? \"c\"\n3.5 4. \"a b\"\n4.5 -1 \"c\"\n5.5 0 \"c\"\n"),
           std::string_view("A title\n\n# note\ny|x|day\n0|1|2020-01-02\n1|2.5|2020-01-03\n0|3|2020-01-04\n"
                            "1|4|2020-01-05\n0|5|2020-01-06\n1|6|2020-01-07\n"),
           std::string_view(
               "y\tx\tz\t\n1.5\t007\t\"a\"\"\nb\"\t\n2.5\t1\tc\t\n3.5\t2\tc\t\n4.5\t3\tc\t\n5.5\t4\tc\t\n"),
       })
    inputs.push_back('\0' + std::string(table));
  for (const char* target : {"kind", "mass"})
    inputs.push_back(saved_encoder + data::tabular(write_input_file(animals), {.target = target}).encoder.to_json());
  return inputs;
}

void read_input(std::string_view input) {
  const unsigned choice = consume_choice(input);
  if (choice == static_cast<std::uint8_t>(saved_encoder))
    return encode_table(data::TableEncoder::from_json(input), write_input_file(animals), {});

  const io::TableOptions options = make_options(choice);
  const Path path = write_input_file(input);
  const io::Table table = io::read_table(path, options);
  const auto is_complete = [&](const io::Column& column) { return std::ssize(column.values) == table.rows(); };
  check_invariant(std::ranges::all_of(table.columns, is_complete), "each column has a value for each row");

  const data::TableEncoder encoder = data::tabular(path, {.target = "0", .format = options}).encoder;
  check_invariant(try_run([&] { data::TableEncoder::from_json(encoder.to_json()); }),
                  "an encoder can be saved and read back");
  encode_table(encoder, path, options);
}
