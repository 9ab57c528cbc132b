#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>
#include <utility>

#include <luge/data/table_encoder.hpp>

namespace luge::data {
namespace {

using Json = nlohmann::json;
using Field = TableEncoder::Field;

constexpr int format_version = 1;
constexpr std::array<std::string_view, 3> role_names{"input", "target", "left out"};  // in the order of Role

Field parse_field(const Json& saved) {
  const auto* role = std::ranges::find(role_names, saved.at("role").get<std::string>());
  require(role != role_names.end(), "the saved table encoder has a column with an unknown role");
  Field field{saved.at("name"),      static_cast<Field::Role>(role - role_names.begin()),
              saved.at("text"),      saved.at("mean"),
              saved.at("deviation"), saved.at("categories")};
  const bool has_categories = !field.categories.empty();
  const bool matches_role = field.role == Field::Role::left_out || has_categories == field.is_text ||
                            (field.role == Field::Role::target && has_categories);
  require(matches_role && field.deviation >= 0 &&
              std::set(field.categories.begin(), field.categories.end()).size() == field.categories.size(),
          "the saved table encoder is damaged in the column \"{}\"", field.name);
  return field;
}

}  // namespace

std::string TableEncoder::to_json() const try {
  Json columns = Json::array();
  for (const Field& field : fields_) {
    columns.push_back({{"name", field.name},
                       {"role", role_names[std::to_underlying(field.role)]},
                       {"text", field.is_text},
                       {"mean", field.mean},
                       {"deviation", field.deviation},
                       {"categories", field.categories}});
  }
  return Json{{"version", format_version}, {"header", has_header_}, {"missing", missing_markers_}, {"columns", columns}}
      .dump();
} catch (const Json::exception& error) {
  fail("cannot save the table encoder: {}", error.what());
}

TableEncoder TableEncoder::from_json(std::string_view text) try {
  const Json saved = Json::parse(text);
  require(saved.at("version") == format_version, "the saved table encoder is from another version of luge");
  TableEncoder encoder;
  saved.at("header").get_to(encoder.has_header_);
  saved.at("missing").get_to(encoder.missing_markers_);
  for (const Json& column : saved.at("columns")) encoder.fields_.push_back(parse_field(column));
  require(std::ranges::count(encoder.fields_, Field::Role::target, &Field::role) == 1 && encoder.features() > 0,
          "the saved table encoder is damaged: it needs one target and an input");
  return encoder;
} catch (const Json::exception& error) {
  fail("the saved table encoder is damaged: {}", error.what());
}

}  // namespace luge::data
