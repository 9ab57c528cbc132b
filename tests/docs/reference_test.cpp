// Checks docs/api.md against the public headers, with a parser for the subset of C++ that they use.
#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <sstream>

#include "support/support.hpp"

namespace {

using Tokens = std::vector<std::string>;
using Names = std::set<std::string>;

bool is_identifier_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }
bool is_identifier(const std::string& token) { return is_identifier_character(token[0]); }
bool has_token(const Tokens& tokens, const char* token) { return std::ranges::count(tokens, token) > 0; }

// Splits `code` into identifiers and single punctuators, without comments, strings and preprocessor directives.
// `operator+=` is one token.
Tokens tokenize(const std::string& code) {
  Tokens tokens;
  std::istringstream lines(code);
  bool is_directive = false;
  for (std::string line; std::getline(lines, line); is_directive = is_directive && line.ends_with('\\')) {
    is_directive = is_directive || line.starts_with('#');
    for (std::size_t begin = 0, end = 0; !is_directive && begin < line.size() && line.compare(begin, 2, "//") != 0;
         begin = end) {
      end = line[begin] == '"' ? std::min(line.find('"', begin + 1), line.size()) + 1 : begin + 1;
      while (is_identifier_character(line[begin]) && is_identifier_character(line[end])) ++end;
      if (line.substr(begin, end - begin) == "operator") end = std::min(line.find('(', end + 1), line.size());
      if (line[begin] != ' ' && line[begin] != '"') tokens.push_back(line.substr(begin, end - begin));
    }
  }
  return tokens;
}

// Finds the public types, enumerators, functions, fields and constants. Overrides and `detail` do not count.
class Declarations {
 public:
  explicit Declarations(const std::string& header) : tokens_(tokenize(header)) { parse_scope(true, true); }
  Names names;

 private:
  bool is_next(const char* token) const { return index_ < tokens_.size() && tokens_[index_] == token; }

  void skip_brackets(const char* open, const char* close) {
    for (int depth = 0; is_next(open) || depth > 0; ++index_) {
      depth += static_cast<int>(is_next(open)) - static_cast<int>(is_next(close));
      REQUIRE(index_ < tokens_.size());
    }
  }

  // The tokens up to the next `;` or brace, without bracketed contents. A parameter list becomes one `(`.
  Tokens parse_head() {
    Tokens head;
    while (index_ < tokens_.size() && !is_next(";") && !is_next("{") && !is_next("}")) {
      const bool is_past_name = has_token(head, "(") || has_token(head, "=");
      if (is_next("template") || is_next("requires") || is_next("decltype") || is_next("alignas")) {
        ++index_;
        skip_brackets("(", ")");
      } else if (is_next("<") && !is_past_name && is_identifier(tokens_[index_ - 1])) {
        skip_brackets("<", ">");
      } else if (is_next("[")) {
        skip_brackets("[", "]");
      } else if (is_next("(")) {
        skip_brackets("(", ")");
        head.emplace_back("(");
      } else {
        head.push_back(tokens_[index_++]);
      }
    }
    return head;
  }

  void add_declared_names(const Tokens& head) {
    for (const char* keyword :
         {"override", "final", "delete", "extern", "struct", "class", "enum", "operator=", "static_assert"}) {
      if (has_token(head, keyword)) return;
    }
    if (head.empty() || !is_identifier(head[0]) || (head[0] == "using" && !has_token(head, "="))) return;
    for (std::size_t i = 0; i < head.size(); ++i) {
      const std::string next_token = i + 1 < head.size() ? head[i + 1] : "=";
      const bool is_qualified = i > 0 && head[i - 1] == ":";  // a qualified name was declared earlier
      if (!is_qualified && (next_token == "(" || next_token == "=" || next_token == ",")) names.insert(head[i]);
      if (next_token == "(" || next_token == "=") return;
    }
  }

  void parse_scope(bool is_reachable, bool is_public) {
    while (index_ < tokens_.size() && !is_next("}")) {
      if (is_next("public") || is_next("protected") || is_next("private")) {
        is_public = is_next("public");
        index_ += 2;
        continue;
      }
      const Tokens head = parse_head();
      const bool is_visible = is_reachable && is_public;
      const std::string kind = is_next("{") && head.size() > 1 ? head[0] : "";
      if (kind == "namespace" || kind == "class" || kind == "struct") {
        const bool is_specialization =
            has_token(head, "formatter") || has_token(head, "tuple_size") || has_token(head, "tuple_element");
        const bool is_documented =
            is_visible && !is_specialization && !(kind == "namespace" && has_token(head, "detail"));
        if (is_documented && kind != "namespace") names.insert(head[1]);
        ++index_;
        parse_scope(is_documented, kind != "class");
        ++index_;
      } else if (kind == "enum") {
        if (is_visible) names.insert(head[2]);
        for (; !is_next(";"); ++index_) {
          if (is_visible && (is_next("{") || is_next(",")) && is_identifier(tokens_[index_ + 1]))
            names.insert(tokens_[index_ + 1]);
        }
      } else {
        if (is_visible) add_declared_names(head);
        is_next(";") ? static_cast<void>(++index_) : skip_brackets("{", "}");
      }
    }
  }

  Tokens tokens_;
  std::size_t index_ = 0;
};

// For each header's section, the words of its items' signatures: "- `signature`: a description".
// Parameter names are not part of the interface, so lower-case words in parentheses are skipped.
std::map<std::string, Names> parse_api_reference() {
  std::map<std::string, Names> sections;
  std::istringstream page(io::read_file(get_source_root() / "docs/api.md"));
  Names* section = nullptr;
  for (std::string line; std::getline(page, line);) {
    if (line.starts_with("### ")) section = &sections[line.substr(4)];
    const std::size_t bullet = line.find_first_not_of(' ');
    if (section == nullptr || bullet == std::string::npos || line.compare(bullet, 3, "- `") != 0) continue;
    const std::size_t begin = bullet + 3, end = line.find('`', begin);
    if (end == std::string::npos || end != line.find("`: "))
      FAIL_CHECK("docs/api.md: expected one signature and a description in ", line);
    int depth = 0;
    for (const std::string& token : tokenize(line.substr(begin, end - begin))) {
      depth += static_cast<int>(token == "(") - static_cast<int>(token == ")");
      if (is_identifier(token) && (depth == 0 || std::islower(static_cast<unsigned char>(token[0])) == 0))
        section->insert(token);
    }
  }
  return sections;
}

}  // namespace

TEST_CASE("Declarations: finds exactly the public names of a header") {
  const Declarations declarations(R"(
    namespace luge {
    namespace detail { void hidden(); }
    enum class Side : bool { left, right = 1 };
    using Alias = std::vector<int>;
    /// commented(out)
    template <class T = int> requires(sizeof(T) < 8)
    [[gnu::cold]] std::map<T, T> free(T x = {}) { return called(x < 1, "}"); }
    class [[nodiscard]] Thing final : public Base {
      int secret();
     public:
      Thing() : a_{1}, b_(2) {}
      int operator()(int x) const;
      void visit() override;
      std::function<int(int)> field{};
      int one, two;
     private:
      struct Inner { int deep; };
    };
    bool operator<=(Thing a, Thing b);
    })");
  CHECK(declarations.names ==
        Names{"Side", "left", "right", "Alias", "free", "Thing", "operator()", "field", "one", "two", "operator<="});
}

TEST_CASE("api.md: lists each public name under its header, and no identifier that the header lacks") {
  auto sections = parse_api_reference();
  std::size_t name_count = 0;
  for (const Path& directory : {get_source_root() / "include", get_source_root() / "models/include"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
      if (!entry.is_regular_file()) continue;
      const std::string header = entry.path().lexically_relative(directory), code = io::read_file(entry.path());
      const Names documented_names = sections[header];
      sections.erase(header);
      for (const std::string& name : Declarations(code).names) {
        if (!documented_names.contains(name)) FAIL_CHECK("docs/api.md lacks ", name, ", of ", header);
        ++name_count;
      }
      const Tokens tokens = tokenize(code);
      for (const std::string& word : documented_names) {
        const bool is_placeholder = word == "T";
        if (!is_placeholder && !has_token(tokens, word.c_str()))
          FAIL_CHECK("docs/api.md has ", word, ", which is not in ", header);
      }
    }
  }
  for (const auto& section : sections) FAIL_CHECK("docs/api.md has ", section.first, ", which is not a header");
  CHECK(name_count > 800);
}
