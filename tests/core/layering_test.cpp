#include <algorithm>
#include <fstream>
#include <map>

#include "support/support.hpp"

namespace {

// Calls `visit(file, included)` for each #include in the files under `directory`.
void for_each_include(const Path& directory, FunctionRef<void(const std::string&, const std::string&)> visit) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    std::ifstream file(entry.is_regular_file() ? entry.path() : Path());
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with("#include ")) visit(entry.path(), line.substr(10, line.find_first_of("\">", 10) - 10));
    }
  }
}

const std::map<std::string, int> levels{{"core", 0}, {"kernels", 1}, {"autograd", 2}, {"ops", 3},
                                        {"nn", 4},   {"optim", 4},   {"mpi", 5},      {"io", 6},
                                        {"data", 7}, {"train", 8},   {"models", 9}};

std::string get_first_component(std::string included) {
  if (included.starts_with("luge/")) included.erase(0, 5);
  return included.substr(0, included.find('/'));
}

}  // namespace

TEST_CASE("layering: a layer includes only lower layers, and only kernels include Highway and BLAS") {
  int include_count = 0;
  for (const auto& layer : levels) {
    for (const Path& directory :
         {get_source_root() / "src" / layer.first, get_source_root() / "include/luge" / layer.first}) {
      if (!exists(directory)) continue;
      for_each_include(directory, [&](const std::string& file, const std::string& included) {
        const std::string dependency = get_first_component(included);
        const bool is_allowed = levels.contains(dependency)
                                    ? dependency == layer.first || levels.at(dependency) < layer.second
                                : dependency == "hwy" || dependency == "xtensor-blas" ? layer.first == "kernels"
                                : dependency == "mpi.h" ? file.ends_with("src/mpi/transport.cpp")
                                                        : dependency != "luge.hpp";
        if (!is_allowed) FAIL_CHECK(file, " includes ", included);
        ++include_count;
      });
    }
  }
  CHECK(include_count > 100);
}

TEST_CASE("layering: public headers, models and examples include no private header") {
  for (const char* directory : {"include", "models", "examples"}) {
    for_each_include(get_source_root() / directory, [](const std::string& file, const std::string& included) {
      CHECK_MESSAGE(!exists(get_source_root() / "src" / included), file, " includes ", included);
    });
  }
}
