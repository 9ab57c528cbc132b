#include <cctype>
#include <set>
#include <sstream>

#include "support/support.hpp"

namespace {

// The lines of `page`, except its code blocks.
std::vector<std::string> read_prose_lines(const Path& page) {
  std::vector<std::string> lines;
  std::istringstream text(io::read_file(page));
  bool is_in_code = false;
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with("```")) is_in_code = !is_in_code;
    if (!is_in_code) lines.push_back(line);
  }
  return lines;
}

// The anchors that GitHub generates from the headings of `page`.
std::set<std::string> collect_anchors(const Path& page) {
  std::set<std::string> anchors;
  for (const std::string& line : read_prose_lines(page)) {
    if (!line.starts_with('#')) continue;
    std::string anchor;
    for (const unsigned char c : line.substr(line.find(' ') + 1)) {
      if (c == ' ' || c == '-') anchor += '-';
      if (std::isalnum(c) != 0 || c == '_') anchor += static_cast<char>(std::tolower(c));
    }
    anchors.insert(anchor);
  }
  return anchors;
}

// The `target` of each `[text](target)` outside backticks.
std::vector<std::string> collect_link_targets(const Path& page) {
  std::vector<std::string> targets;
  for (const std::string& line : read_prose_lines(page)) {
    bool is_in_code = false;
    for (std::size_t offset = 0; offset < line.size(); ++offset) {
      if (line[offset] == '`') is_in_code = !is_in_code;
      if (!is_in_code && line.compare(offset, 2, "](") == 0)
        targets.push_back(line.substr(offset + 2, line.find(')', offset) - offset - 2));
    }
  }
  return targets;
}

}  // namespace

TEST_CASE("links: each link in the manual resolves to a file and a heading, and the README links to each page") {
  const Path readme = get_source_root() / "README.md";
  std::set<Path> pages{readme, get_source_root() / "CHANGELOG.md"};
  for (const auto& entry : std::filesystem::directory_iterator(get_source_root() / "docs")) {
    if (entry.path().extension() == ".md") pages.insert(entry.path());
  }

  std::set<Path> linked_pages{readme};
  for (const Path& page : pages) {
    for (const std::string& target : collect_link_targets(page)) {
      if (target.starts_with("http")) continue;
      INFO(page.string(), " links to ", target);
      const std::size_t hash = target.find('#');
      const Path file = hash == 0 ? page : page.parent_path() / target.substr(0, hash);
      CHECK((exists(file) && (hash == std::string::npos || collect_anchors(file).contains(target.substr(hash + 1)))));
      if (page == readme) linked_pages.insert(file);
    }
  }
  for (const Path& page : pages)
    CHECK_MESSAGE(linked_pages.contains(page), "the README has no link to ", page.string());
}
