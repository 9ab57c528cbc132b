#pragma once

#include "common.hpp"

struct Context {
  Context() {
    std::string text = "species,island,bill_length_mm\n";
    for (int row = 0; row < 60; ++row)
      text += fmt::format("{},{},{}.5\n", row % 2 ? "Gentoo" : "Adelie", row % 3 ? "Biscoe" : "Dream",
                          35 + row % 2 * 10 + row % 7);
    io::write_file("penguins.csv", text);
    io::write_file("new.csv", "island,bill_length_mm\nDream,38.2\nBiscoe,47.1\n");
  }
};
