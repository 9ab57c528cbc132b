#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "support/files.hpp"

TEST_CASE("csv_cell: a formula is escaped, and a negative number is not") {
  CHECK(io::csv_cell("-1") == "-1");
  CHECK(io::csv_cell("-1+A2") == "'-1+A2");
  CHECK(io::csv_cell("5\", long") == "\"5\"\", long\"");
}

#ifdef LUGE_HAS_CSV

namespace {

io::Table parse_table(std::string_view text, const io::TableOptions& options = {}) {
  return io::read_table(TemporaryFile(text).path, options);
}

// Formats the rows as `1.5|<a text>|-`, with a space between them.
std::string format_rows(const io::Table& table) {
  std::string text;
  for (Index row = 0; row < table.rows(); ++row) {
    for (const io::Column& column : table.columns) {
      const double value = column.values[row];
      text += std::isnan(value)  ? "-"
              : column.is_text() ? "<" + column.texts[static_cast<Index>(value)] + ">"
                                 : fmt::format("{}", value);
      text += &column == &table.columns.back() ? ' ' : '|';
    }
  }
  return text.substr(0, text.size() - 1);
}

std::string parse_rows(std::string_view text, const io::TableOptions& options = {}) {
  return format_rows(parse_table(text, options));
}

std::string generate_table(std::string first_lines, int row_count, FunctionRef<std::string(int)> format_row) {
  for (int row = 0; row < row_count; ++row) first_lines += format_row(row) + "\n";
  return first_lines;
}

std::string format_names(const io::Table& table) {
  std::string names;
  for (const io::Column& column : table.columns) names += (names.empty() ? "" : "|") + column.name;
  return names;
}

struct FormatVariant {
  explicit FormatVariant(RandomStream random) {
    std::uint64_t counter = 0;
    const auto sample_choice = [&](std::initializer_list<const char*> choices) {
      return choices.begin()[random.below(counter++, std::ssize(choices))];
    };
    const auto sample_flag = [&] { return random.below(counter++, 3) == 0; };
    delimiter = sample_choice({",", ";", "\t", "|", "   ", " \t"});
    const bool is_space_delimited = delimiter[0] == ' ';
    padding = sample_choice({"", "", " "});
    line_end = sample_choice({"\n", "\r\n", "\r"});
    missing = sample_choice({is_space_delimited ? "NA" : "", "NA", "NaN", "?", "null"});
    decimal_comma = sample_flag();
    quote_all = sample_flag();
    header = !sample_flag();
    trailing_delimiter = sample_flag() ? delimiter : "";
    preamble = sample_flag() ? "\xEF\xBB\xBF" : "";
    const std::string empty_row = delimiter + delimiter + delimiter + trailing_delimiter;
    if (header && sample_flag()) preamble += "Birds of 2024" + (sample_flag() ? empty_row : "") + line_end + line_end;
    blank_line = sample_flag() ? (sample_flag() ? empty_row : " ") + line_end : "";
    has_last_line_end = !sample_flag();
    gzipped = sample_flag();
  }

  std::string format_line(const std::vector<std::string>& cells) const {
    std::vector<std::string> formatted_cells;
    for (std::string cell : cells) {
      if (cell.empty()) cell = missing;
      if (decimal_comma) cell = replace_all(cell, ".", ",");
      const bool is_quoted = quote_all || cell.find_first_of(delimiter + '"') != std::string::npos;
      formatted_cells.push_back(padding + (is_quoted ? '"' + replace_all(cell, "\"", "\"\"") + '"' : cell) + padding);
    }
    return fmt::format("{}{}{}", fmt::join(formatted_cells, delimiter), trailing_delimiter, line_end);
  }

  std::string delimiter, padding, line_end, missing, trailing_delimiter, preamble, blank_line;
  bool decimal_comma, quote_all, header, has_last_line_end, gzipped;
};

}  // namespace

TEST_CASE("read_table: every combination of format variants returns the same table") {
  const TemporaryDirectory directory;
  for (std::uint64_t key = 0; key < 600; ++key) {
    const FormatVariant variant(RandomStream{key});
    std::string text =
        variant.preamble + (variant.header ? variant.format_line({"wing span", "kind", "mass, g", "eggs"}) : "");
    text += variant.format_line({"1.5", "gull, grey", "-0.25", "3"}) + variant.format_line({"2.125", "tern", "", "1"}) +
            variant.blank_line;
    text += variant.format_line({"1e-3", "the \"auk\"", "1234.5", "0"}) +
            variant.format_line({"", "gull, grey", "7", "12"});
    text += variant.format_line({"40", "", "0.125", "2"});
    if (!variant.has_last_line_end) text.resize(text.size() - variant.line_end.size());
    INFO(text);
    const io::Table table = io::read_table(write_test_file(directory / "birds.txt", text, variant.gzipped));
    REQUIRE(format_names(table) == (variant.header ? "wing span|kind|mass, g|eggs" : "0|1|2|3"));
    REQUIRE(format_rows(table) ==
            "1.5|<gull, grey>|-0.25|3 2.125|<tern>|-|1 0.001|<the \"auk\">|1234.5|0 -|<gull, grey>|7|12 40|-|0.125|2");
  }
}

TEST_CASE("read_table: the delimiter is distinguished from punctuation inside cells") {
  CHECK(parse_rows("1,5;2,5\n3,5;4,5\n") == "1.5|2.5 3.5|4.5");
  CHECK(parse_rows("1,5 2,5\n3,5 4,5\n") == "1.5|2.5 3.5|4.5");
  CHECK(parse_rows("149,5  57\n142,25  48\n") == "149.5|57 142.25|48");
  CHECK(parse_rows("-2,81;green\n4,5;red\n") == "-2.81|<green> 4.5|<red>");
  CHECK(parse_rows("Ann\tred\t1,5\nBob\tblue\t-8,25\n") == "<Ann>|<red>|1.5 <Bob>|<blue>|-8.25");
  CHECK_THROWS_ERROR(parse_table("8,5  blue\n-3,6  red\n"), "'delimiter'");
  CHECK_THROWS_ERROR(parse_table("7\t1,2,3\n9\t4,5,6\n"), "'delimiter'");
  CHECK(parse_rows("18.0  3504.\t\"a\tb\"\n15.0  3693.\t\"c, d\"\n") == "18|3504|<a\tb> 15|3693|<c, d>");
  CHECK(parse_rows("id\tlist\n1\ta,2,3\n2\tb,5,6\n") == "1|<a,2,3> 2|<b,5,6>");
  CHECK(parse_rows("n,tags\n1,a;b\n2,c;d\n") == "1|<a;b> 2|<c;d>");
  CHECK(parse_rows("full name,age\nAda King,36\nAlan Turing,41\n") == "<Ada King>|36 <Alan Turing>|41");
  CHECK(parse_rows("My report\na\tb\n1\t2\n") == "1|2");
  CHECK(parse_rows("sep=;\na;b\n1;2\n") == "1|2");
  CHECK(parse_rows("height\n1.5\n2\n") == "1.5 2");
  CHECK(parse_rows("a:b\n1:2\n", {.delimiter = ':'}) == "1|2");
  CHECK_THROWS_ERROR(parse_table("a,b;c\nd,e;f\n"), "line 1", "\",\"", "\";\"", "'delimiter'");
  CHECK_THROWS_ERROR(parse_table("Room 1\t5\nRoom 2\t7\n"), "'delimiter'");
  CHECK_THROWS_ERROR(parse_table("height\n1,5\n2,5\n"), "line 1", "'delimiter'");
  CHECK(parse_rows("height\n1,5\n2,5\n", {.delimiter = ';'}) == "1.5 2.5");
}

TEST_CASE("read_table: quotes enclose delimiters and line endings, and a malformed quote is an error") {
  const io::Table table = parse_table("n,text\r\n1,\"two\r\nlines\"\r\n2,5\" nail\r\n");
  CHECK(format_rows(table) == "1|<two\nlines> 2|<5\" nail>");
  CHECK(table.lines == std::vector<Index>{2, 4});
  CHECK_THROWS_ERROR(parse_table("n,text\n1,a\n2,\"b\n3,c\n"), "table.csv: line 3, column 2", "never closed");
  CHECK_THROWS_ERROR(parse_table("n,text\n1,a\n2,\"b\n3,\"c\"\n"), "line 3, column 2", "closing quote");
}

TEST_CASE("read_table: single quotes enclose cells if most lines use them") {
  const io::Table table =
      parse_table("'age','town','stage'\n'40-49','Ash, Kent','3'\n'50-59','Ely','?'\n'40-49','Bo''ness','1'\n");
  CHECK(format_names(table) == "age|town|stage");
  CHECK(format_rows(table) == "<40-49>|<Ash, Kent>|3 <50-59>|<Ely>|- <40-49>|<Bo'ness>|1");
  CHECK(format_names(parse_table("'a','b'\n1,5\n2,9\n7,4\n")) == "a|b");
  CHECK(parse_rows("0.5;'-1'\n0.25;'1'\n") == "0.5|-1 0.25|1");
  CHECK(parse_rows("n,word\n1,'tis\n2,'twas\n") == "1|<'tis> 2|<'twas>");
  CHECK(parse_rows("n,word\n1,'a'\n2,b\n3,c\n") == "1|<'a'> 2|<b> 3|<c>");
  CHECK(parse_rows("n,word\n1,'a'\n2,'b'\n", {.quote = '"'}) == "1|<'a'> 2|<'b'>");
  CHECK(parse_rows("n,word\n1,'a,b'\n2,c\n3,d\n", {.quote = '\''}) == "1|<a,b> 2|<c> 3|<d>");
  CHECK_THROWS_ERROR(parse_table("a,b\n1,2\n", {.quote = 'x'}), "'quote'");
}

TEST_CASE("read_table: quotes are literal in a file of tabs or bars that has no quoting") {
  for (const char delimiter : {'\t', '|'}) {
    for (const int quote_row : {0, 30, 700}) {
      // The last pair would be one valid quoted cell of several lines.
      for (const auto& [opening, closing] : {std::pair("\"Hi\" he said", "bye"), {"\"Hi", "bye"}, {"\"Hi", "bye\""}}) {
        std::string text = fmt::format("n{}message\n", delimiter);
        for (int row = 0; row < 800; ++row)
          text += fmt::format("{}{}{}\n", row, delimiter,
                              row == quote_row       ? opening
                              : row == quote_row + 5 ? closing
                                                     : "ok");
        const io::Table table = parse_table(text);
        REQUIRE(table.rows() == 800);
        CHECK(table["message"].texts[static_cast<Index>(table["message"].values[quote_row])] == opening);
      }
    }
  }
  CHECK(parse_rows("n\ttext\n1\t\"two\nlines\"\n2\t\"a \"\"b\"\"\"\n") == "1|<two\nlines> 2|<a \"b\">");
  CHECK_THROWS_ERROR(parse_table("n\ttext\n1\t\"a\"\n2\t\"b\"\n3\t\"c\" d\n"), "line 4", "'quote'");
  CHECK_THROWS_ERROR(parse_table("n,text\n1,a\n2,\"b\" c\n"), "line 3", "'quote'");
  CHECK(parse_rows("n,text\n1,\"a\"\n2,\"b\" c\n", {.quote = '\0'}) == "1|<\"a\"> 2|<\"b\" c>");
}

TEST_CASE("read_table: a no-break space does not create another category") {
  CHECK(parse_rows("n,place\n1,near bay\n2,\u00A0near\u00A0bay\n") == "1|<near bay> 2|<near bay>");
}

TEST_CASE("read_table: the error for a ragged line names the line and column") {
  CHECK_THROWS_ERROR(parse_table("a,b,c\n1,2,3\n4,5\n6,7,8\n"), "table.csv: line 3, column 3", "2 cells", "3 columns");
  CHECK_THROWS_ERROR(parse_table("a,b\n1,2\n\n3,4,5\n6,7\n8,9\n"), "line 4, column 3");
  CHECK_THROWS_ERROR(parse_table("a,b,c\n1,2\n3,4\n"), "line 1", "3 cells", "'skip_lines'");
  CHECK_THROWS_ERROR(parse_table("a,b\n1,2,3\n4,5,7\n"), "line 1", "2 cells");
  CHECK_THROWS_ERROR(parse_table("1,2\n1,5,3\n4,5,7\n"), "line 1", "2 cells");
  const char* with_footer = "a,b\n1,2\n3,4\nSource: us\n\n";
  CHECK_THROWS_ERROR(parse_table(with_footer), "line 4", "'skip_footer'");
  CHECK(parse_rows(with_footer, {.skip_footer = 1}) == "1|2 3|4");
}

TEST_CASE("read_table: an ambiguous first line is an error unless the option header is set") {
  for (const char* text : {"0,1,2\n5,3,9\n4,4,1\n", "land,2019,2020\nPeru,5,3\nChad,4,4\n", "id,1,x\n5,3,9\n4,4,1\n",
                           "oops,cat\n1,cat\n2,dog\n", "Ann,Paris\nBob,Rome\nCy,Oslo\n"}) {
    INFO(text);
    CHECK_THROWS_ERROR(parse_table(text), "line 1, column", "'header'");
    CHECK(parse_table(text, {.header = true}).rows() == 2);
  }
  CHECK(parse_rows("0,1,2\n5,3,9\n", {.header = false}) == "0|1|2 5|3|9");
  CHECK(parse_rows("1,2,3,4\n5,6,7,8\n") == "1|2|3|4 5|6|7|8");
  CHECK(format_names(parse_table("cap,smell\nflat,none\nflat,foul\nbell,none\n")) == "cap|smell");
  CHECK(parse_table("flat,none\nflat,foul\nbell,none\n").rows() == 3);
  CHECK_THROWS_ERROR(parse_table("red,Ann\nblue,Bob\ngreen,Cy\nblue,Di\n"), "'header'");
  CHECK_THROWS_ERROR(parse_table("red,2020-01-01\nblue,2020-01-02\nblue,2020-01-03\nblue,2020-01-04\n"), "'header'");
  CHECK(parse_rows("Ann,3.5\nBob,0.5\nCy,\nDi,\n") == "<Ann>|3.5 <Bob>|0.5 <Cy>|- <Di>|-");
  CHECK(parse_rows("1,,,\n2,7,5,9\n3,1,1,4\n") == "1|-|-|- 2|7|5|9 3|1|1|4");
  CHECK(format_names(parse_table(",x,Na\n0,5,3\n1,2,8\n")) == "0|x|Na");
  CHECK_THROWS_ERROR(parse_table("a,b,a\n1,2,3\n"), "line 1, column 3", "\"a\"");
}

TEST_CASE("read_table: a first line of numbers that is unlike every row is an error that names the option") {
  const auto generate_numbers = [](std::string_view first_line, double min_value, double width, int decimals) {
    return generate_table(fmt::format("{}\n", first_line), 30, [&](int row) {
      std::vector<std::string> cells;
      for (int column = 0; column <= std::ranges::count(first_line, ','); ++column)
        cells.push_back(fmt::format("{:.{}f}", min_value + width * ((row * 29 + column * 41) % 67) / 67, decimals));
      return fmt::format("{}", fmt::join(cells, ","));
    });
  };
  for (const std::string& text : {
           generate_numbers("2021,2015,2010", 1000, 3000, 0),  // years
           generate_numbers("412.5,443.1,490.7", 0, 1, 3),     // far above the values
           generate_numbers("400,550,700", 1e4, 5e4, 0),       // far below them
           generate_numbers("17,3,42", 0, 50, 2),              // integers above fractions
           generate_numbers("0.1,0.2,0.5,1,2,5", 0, 6, 2),     // ascending
           generate_numbers("2020", 5, 10, 1),
       }) {
    INFO(text);
    CHECK_THROWS_ERROR(parse_table(text), "line 1", "'header'");
    CHECK(parse_table(text, {.header = true}).rows() == 30);
    CHECK(parse_table(text, {.header = false}).rows() == 31);
  }
  CHECK_THROWS_ERROR(parse_table("\"3\",\"17\"\n5,3\n4,4\n"), "'header'");
  for (const char* first_line : {"0,0,0", "0.5,900.5,0.25", "1.1,1.2,1.3"})
    CHECK(parse_table(generate_numbers(first_line, 0, 1, 3)).rows() == 31);
}

TEST_CASE("read_table: a first line of text is the header only on more evidence than one new value") {
  const auto format_row = [](int row) {
    return fmt::format("{}{}ny,{}", "BDFGJL"[row % 6], "aeiou"[row / 6], row % 2 == 0 ? "cat" : "dog");
  };
  CHECK_THROWS_ERROR(parse_table(generate_table("Penelope,horse\n", 30, format_row)), "line 1", "'header'");
  for (const char* header : {"name,pet\n", "Name,Pet\n"}) {
    const io::Table table = parse_table(generate_table(header, 30, format_row));
    CHECK(table.rows() == 30);
    CHECK(contains_text(table.notes.at(0), "'header'"));
  }
}

TEST_CASE("read_table: a single column of text is read or is an error that names the option") {
  const auto format_pet = [](int row) { return std::string(row % 2 == 0 ? "cat" : "dog"); };
  CHECK(parse_table(generate_table("", 20, format_pet)).rows() == 20);
  CHECK(parse_table(generate_table("Pet\n", 20, format_pet)).columns[0].name == "Pet");
  CHECK_THROWS_ERROR(parse_table(generate_table("horse\n", 20, format_pet)), "'header'");
  const std::string with_title = generate_table("Survey\nPet\n", 20, format_pet);
  CHECK_THROWS_ERROR(parse_table(with_title), "'skip_lines'");
  CHECK(parse_table(with_title, {.skip_lines = 1}).rows() == 20);
  const char* towns = "New York\nSan Jose\nNew York\n";
  CHECK_THROWS_ERROR(parse_table(towns), "'delimiter'");
  CHECK(parse_rows(towns, {.delimiter = ','}) == "<New York> <San Jose> <New York>");
  CHECK_THROWS_ERROR(parse_table("12 High Street\n7 Mill Lane\n"), "'delimiter'");
  CHECK(parse_rows("name age\nAnn 31\nBob 7\n") == "<Ann>|31 <Bob>|7");
  CHECK(parse_rows("Ann 3.5\nBob 0.5\n") == "<Ann>|3.5 <Bob>|0.5");
  CHECK(parse_table(towns, {.delimiter = ' ', .header = false}).columns.size() == 2);
}

TEST_CASE("read_table: a header padded with empty cells is no title, wherever a row fills those cells") {
  for (const int wide_row : {0, 1, 25, 49, 450}) {
    for (const bool has_numbers : {false, true}) {
      const std::string text = generate_table("kind;size;;;;\n", std::max(50, wide_row + 1), [&](int row) {
        const std::string size = has_numbers ? std::to_string(row % 7) : row % 2 == 0 ? "big" : "small";
        return fmt::format("{};{};{}", "xyz"[row % 3], size, row == wide_row ? "p;q;r;s" : ";;;");
      });
      for (const std::optional<bool> header : {std::optional<bool>{}, std::optional{true}}) {
        INFO(wide_row, " ", has_numbers, " ", header.has_value());
        const io::Table table = parse_table(text, {.header = header});
        CHECK(format_names(table) == "kind|size|2|3|4|5");
        CHECK(table.lines[0] == 2);
      }
    }
  }
  CHECK(format_names(parse_table("a,,,\n1,5,2,6\n7,3,9,4\n", {.header = true})) == "a|1|2|3");
  CHECK(format_names(parse_table("Sales,,,\na,b,c,d\n1,,,\n2,,5,\n3,,,\n4,,,\n")) == "a|b|c|d");
}

TEST_CASE("read_table: lines above the header are skipped with a note; with no header, only comments are") {
  const io::Table table = parse_table("Sales,,,\nBy,Ann,,\n,,,\na,b,c,d\n1,5,2,6\n");
  CHECK(format_rows(table) == "1|5|2|6");
  CHECK(table.notes.size() == 2);
  CHECK(parse_rows("Sales, 2024\n\na,b\n1,5\n2,9\n") == "1|5 2|9");
  CHECK_THROWS_ERROR(parse_table("# a b\n1 5\n2 9\n", {.header = true}), "line 1", "'skip_lines'");
  CHECK(parse_rows("# made by savetxt\n1 5\n2 9\n") == "1|5 2|9");
  CHECK_THROWS_ERROR(parse_table("Sales,,\nx,1,5\nx,2,9\n"), "line 1", "'skip_lines'");
  CHECK(parse_rows("a,b\nc,d\n1,2\n", {.skip_lines = 1}) == "1|2");
}

TEST_CASE("read_table: the error for a repeated header names its line") {
  for (const std::string text : {"x,c\n1,red\n2,blue\n", "x,y\n1,5\n2,9\n", ",c,x\n0,red,1\n1,blue,7\n"})
    CHECK_THROWS_ERROR(parse_table(text + text), "line 4, column 1", "repeats the header of line 1");
  const std::string text_table = "cap,smell\nflat,none\nflat,foul\nbell,none\n";
  CHECK_THROWS_ERROR(parse_table(text_table + text_table), "line 5, column 1", "repeats the header");
  CHECK_THROWS_ERROR(parse_table("\uFEFF" + text_table + "\uFEFF" + text_table), "line 5, column 1",
                     "repeats the header");
  CHECK(parse_table("flat,none\nflat,none\nflat,foul\nbell,none\n").rows() == 4);
}

TEST_CASE("read_table: a last row of totals is an error unless skip_footer is set") {
  const char* text = "town,n,mean\nA,10,1.5\nB,20,2.5\nC,12,2\nGesamt,42,\n";
  CHECK_THROWS_ERROR(parse_table(text), "line 5, column 2", "totals", "'skip_footer'");
  CHECK_THROWS_ERROR(parse_table("town,n\nA,10\nB,20\nC,12\nAverage,14\n"), "line 5, column 1", "totals");
  CHECK(parse_table(text, {.skip_footer = 1}).rows() == 3);
  CHECK(parse_table(text, {.skip_footer = 0}).rows() == 4);
}

TEST_CASE("read_table: an invalid cell in a numeric column is an error, and does not make the column text") {
  for (const char* word :
       {"oops", "#DIV/0!", "12 kg", "$5", "5%", "(5)", "1.2.3", "0x1F", "1e999", "-", "--5", "+-5"}) {
    INFO(word);
    CHECK_THROWS_ERROR(parse_table(fmt::format("a,b\n1,2\n3,{}\n5,6\n", word)), "table.csv: line 3, column 2 (\"b\")",
                       word, "'missing'", "'text'");
  }
  CHECK_THROWS_ERROR(parse_table("a,b\n1,unknown\n2,unknown\n3,unknown\n4,7\n5,8\n"), "line 2, column 2", "unknown");
  CHECK_THROWS_ERROR(parse_table("a,b\n1,$5\n2,$6\n"), "line 2, column 2", "$5");
  CHECK_THROWS_ERROR(parse_table("a,b\nm,kg\n1,2\n3,4\n"), "line 2, column 1", "'skip_lines'");
  CHECK_THROWS_ERROR(parse_table("a,b\n1,2\n3,4\na,b\n5,6\n"), "line 4, column 1");
  CHECK(parse_rows("a,b\n1,2\n3,oops\n5,-999.0\n", {.missing = {"oops", "-999"}}) == "1|2 3|- 5|-");
  CHECK(parse_rows("a,b\n1,007\n3,3+\n", {.text = {"-1"}}) == "1|<007> 3|<3+>");
  CHECK(parse_rows("a,b\n1,A\n2,B\n3,1\n4,A\n") == "1|<A> 2|<B> 3|<1> 4|<A>");
  CHECK_THROWS_ERROR(parse_table("a,b\n1,2\n", {.text = {"c"}}), "no column \"c\"", "\"a\", \"b\"");

  std::string tickets = "n,ticket\n";
  for (int row = 0; row < 100; ++row) tickets += fmt::format("{},{}{}\n", row, row % 4 == 0 ? "PC " : "", 1000 + row);
  CHECK(parse_table(tickets)["ticket"].is_text());
}

TEST_CASE("read_table: thousands separators are parsed if unambiguous, and are otherwise an error") {
  CHECK(parse_rows("a,b\n\"1,234.5\",+1\n\"2,000\",\u22122\n") == "1234.5|1 2000|-2");
  CHECK(parse_rows("a;b\n1.234,5;1\u00A0000\n2.000;2\n") == "1234.5|1000 2000|2");
  CHECK(parse_rows("a,b\n1.234,1\n2.000,2\n") == "1.234|1 2|2");
  CHECK_THROWS_ERROR(parse_table("a,b\n\"1,234\",1.5\n12,2\n"), "line 2, column 1", "1,234", "'decimal'");
  CHECK_THROWS_ERROR(parse_table("a;b\n1,234;1\n12;2\n"), "line 2, column 1", "'decimal'");
  CHECK_THROWS_ERROR(parse_table("a;b\n1.234;1\n12;2\n"), "line 2, column 1", "'decimal'");
  CHECK_THROWS_ERROR(parse_table("a;b\n0,998;1\n1.001;2\n"), "line 3, column 1", "'decimal'");
  CHECK_THROWS_ERROR(parse_table("a;b\n1,5;1\n2,5;2.5\n"), "line 3, column 2", "decimal mark ','");
  CHECK(parse_rows("a;b\n1.234;1\n12;2\n", {.decimal = ','}) == "1234|1 12|2");
  CHECK(parse_rows("a;b\n1.234;1\n12;2\n", {.decimal = '.'}) == "1.234|1 12|2");
}

TEST_CASE("read_table: the error for a file that is not a UTF-8 table names its type") {
  using namespace std::string_view_literals;
  for (const auto text : {"\xFF\xFEx\0,\0y\0"sv, "\xFE\xFF\0x\0,\0y"sv, "x\0,\0y\0"sv, "\0x\0,\0y"sv})
    CHECK_THROWS_ERROR(parse_table(text), "table.csv: line 1, column 1", "UTF-16");
  CHECK_THROWS_ERROR(parse_table("a,b\n1,x\n2,caf\xE9\n"), "line 3, column 2", "not UTF-8");
  CHECK_THROWS_ERROR(parse_table("a,\xB0\n1,2\n"), "line 1, column 2", "not UTF-8");
  CHECK_THROWS_ERROR(parse_table("a,\xED\xA0\x80\n1,2\n"), "line 1, column 2", "not UTF-8");  // a surrogate
  CHECK(parse_table("a,\uD7FF\n1,2\n").columns[1].name == "\uD7FF");
  CHECK_THROWS_ERROR(parse_table("a,b\n1,2\0\n"sv), "line 2", "zero byte");
  CHECK_THROWS_ERROR(parse_table("PK\3\4rest"), "workbook");
  CHECK_THROWS_ERROR(io::read_table(TemporaryFile("<!DOCTYPE html>", "t.csv.gz").path), "not a text table", "web page");
  CHECK_THROWS_ERROR(parse_table(""), "empty");
  CHECK_THROWS_ERROR(io::read_table("/dev/null"), "a pipe or a device");
  CHECK_THROWS_ERROR(parse_table("a,b\n"), "no rows");
  const TemporaryFile gzipped_file(std::string(5000, '1'), "t.gz", true);
  CHECK_THROWS_ERROR(io::read_table(gzipped_file.path, {.max_bytes = 4999}), "'max_bytes'");
  CHECK_THROWS_ERROR(parse_table(io::read_file(gzipped_file.path).substr(0, 30)), "truncated");
  CHECK_THROWS_ERROR(parse_table(std::string(1'000'001, ',')), "at most 1000000 columns");
}

TEST_CASE("read_table: an error names a table format that is not delimited text") {
  CHECK_THROWS_ERROR(parse_table("% iris\n\n@RELATION iris\n@ATTRIBUTE a REAL\n@DATA\n1\n"), "ARFF");
  CHECK_THROWS_ERROR(parse_table("+1 3:1 11:1 14:1\n-1 5:1 7:1\n"), "LIBSVM");
  CHECK_THROWS_ERROR(parse_table("2 qid:1 1:0.5 2:-3e-2 # a\n0 qid:1 1:0.25\n", {.delimiter = ' '}), "LIBSVM");
  CHECK_THROWS_ERROR(parse_table("{\"a\": 1, \"b\": 2}\n{\"a\": 3, \"b\": 4}\n"), "JSON");
  CHECK_THROWS_ERROR(parse_table("[\n  [1, 2],\n  [3, 4]\n]\n"), "JSON");
  CHECK_THROWS_ERROR(parse_table("| a | b |\n|---|:--|\n| x | y |\n"), "Markdown");
  CHECK_THROWS_ERROR(parse_table("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n"), "Matrix Market");
  CHECK_THROWS_ERROR(parse_table("PAR1\x15\x04"), "Parquet");
  CHECK(parse_rows("7 12:30\n4 09:15\n", {.delimiter = ' '}) == "7|<12:30> 4|<09:15>");
}

TEST_CASE("read_table: recurring integers that float64 would merge are text") {
  const io::Table table = parse_table(generate_table("account,time\n", 12, [](int row) {
    return fmt::format("-900719925474099{},17000000{:02}000000001", 2 + row % 2, row);
  }));
  CHECK(table["account"].texts == std::vector<std::string>{"-9007199254740992", "-9007199254740993"});
  CHECK(contains_text(table.notes.at(0), "\"account\""));
  CHECK(table["time"].values[3] == 1700000003e9);
}

TEST_CASE("Table::find: a name matches across case and Unicode form, and an exact match takes precedence") {
  const io::Table table = parse_table("Caf\u00E9 size,x,X,Mass\n1,5,2,7\n");
  CHECK(table.find("CAFE\u0301_SIZE") == 0);
  CHECK(table.find("X") == 2);
  CHECK_THROWS_ERROR(table.find("x_"), "no column");
}

TEST_CASE("read_table: chunked parsing preserves rows, line numbers and categories, and checks the last rows") {
  constexpr Index row_count = 24'000;
  for (const std::string& filler : {std::string(100, 'x'), "\"x" + std::string(100, '\n') + "x\""}) {
    const Index lines_per_row = filler[0] == 'x' ? 2 : 102;
    std::string text = "n;kind;filler;late\n";
    for (Index row = 0; row < row_count; ++row)
      text += fmt::format("{};k{};{};{}\n\n", row, 9 - row / 3000, filler, row + 1 < row_count ? "" : "0,5");
    const io::Table table = parse_table(text);
    REQUIRE(table.rows() == row_count);
    Index mismatch_count = 0;
    for (Index row = 0; row < row_count; ++row) {
      mismatch_count += table.columns[0].values[row] != row || table.lines[row] != 2 + row * lines_per_row ||
                        static_cast<Index>(table.columns[1].values[row]) != row / 3000;
    }
    CHECK(mismatch_count == 0);
    CHECK(table["kind"].texts.back() == "k2");
    CHECK(table["late"].values.back() == 0.5);
    const std::string last_line = fmt::format("line {}, column 1", 2 + row_count * lines_per_row);
    CHECK_THROWS_ERROR(parse_table(text + "oops;k2;x;1\n"), last_line, "oops");
    CHECK_THROWS_ERROR(parse_table(text + "1;2\n"), fmt::format("line {}, column 3", 2 + row_count * lines_per_row));
  }
}

TEST_CASE("read_table: a negative index counts a last column that has values only after the sampled rows") {
  std::string text;
  for (int row = 0; row < 500; ++row) text += "5,3,\n";
  const io::Table table = parse_table(text + "5,3,07\n", {.text = {"-1"}});
  CHECK_FALSE(table["1"].is_text());
  CHECK(table["2"].texts == std::vector<std::string>{"07"});
}

TEST_CASE("Table::to_tensor: converts numeric columns, and rejects text and overflow") {
  CHECK(is_close(parse_table("a,b\n1,NA\n3,4\n").to_tensor(), tensor<float>({2, 2}, {1, NAN, 3, 4})));
  CHECK_THROWS_ERROR(parse_table("a,b\n1,x\n").to_tensor(), "\"b\"", "text");
  CHECK_THROWS_ERROR(parse_table("a,b\n1,1e300\n").to_tensor(), "line 2, column 2", "float32");
}

#else

TEST_CASE("read_table: a build without libcsv throws an error that names it") {
  CHECK_THROWS_ERROR(io::read_table(TemporaryFile("1,2\n").path), "libcsv");
}

#endif
