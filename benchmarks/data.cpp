// Times the readers and the Loader. See docs/performance.md.
// usage: data tables|mapped|batches DIRECTORY (the generated files are kept in DIRECTORY)
#include <fmt/format.h>

#include <fstream>
#include <functional>

#include <luge/luge.hpp>

#include "timing.hpp"

using namespace luge;

namespace {

double measure_seconds(FunctionRef<void()> call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double measure_best_of_three(FunctionRef<void()> call) {
  return std::min({measure_seconds(call), measure_seconds(call), measure_seconds(call)});
}

void time_table(const Path& path, Index rows, Index columns,
                FunctionRef<std::string(Index column, double uniform)> format_cell) {
  if (!exists(path)) {
    std::string text;
    for (Index index = -columns; index < rows * columns; ++index) {
      const Index column = (index + columns) % columns;
      text += index < 0 ? fmt::format("c{}", column) : format_cell(column, RandomStream{}.uniform<double>(index));
      text += column + 1 < columns ? ',' : '\n';
    }
    io::write_file(path, text);
  }
  fmt::print(
      R"({{"workload": "{}", "rows": {}, "megabytes": {:.1f}, "read_seconds": {:.4f}, "tabular_seconds": {:.4f}}})"
      "\n",
      path.filename().string(), rows, static_cast<double>(file_size(path)) / 1e6,
      measure_best_of_three([&] { io::read_table(path); }),
      measure_best_of_three([&] { data::tabular(path, {.target = "0"}); }));
}

void time_tables(const Path& directory) {
  const auto format_decimal = [](Index, double uniform) { return fmt::format("{:.6f}", 20 * uniform - 10); };
  time_table(directory / "numbers_small.csv", 52'700, 20, format_decimal);
  time_table(directory / "numbers.csv", 527'000, 20, format_decimal);
  time_table(directory / "pixels.csv", 36'000, 785,
             [](Index, double uniform) { return fmt::format("{}", static_cast<int>(256 * uniform)); });
  time_table(directory / "mixed.csv", 1'000'000, 10, [&](Index column, double uniform) {
    return column < 6 ? format_decimal(column, uniform)
                      : fmt::format("\"kind {}\"", static_cast<int>(uniform * (column < 9 ? 30 : 1e9)));
  });
}

double read_anonymous_megabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "RssAnon:") {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes * 1024 / 1e6;
}

void time_mapped(const Path& directory) {
  constexpr Index rows = 1'400'000;
  constexpr Index width = 784;
  const Path path = directory / "large.npy";
  if (!exists(path)) {
    const std::string dict = fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {})}}", rows, width);
    const std::string header = fmt::format("\x93NUMPY\1{0}{1:c}{0}{2:117}\n", '\0', 118, dict);
    const Tensor block = rand({1000, width});
    std::vector<std::string_view> chunks(1 + rows / 1000,
                                         {reinterpret_cast<const char*>(block.data<float>()), 4000 * width});
    chunks[0] = header;
    io::write_file(path, chunks);
  }
  const data::MappedNpy dataset(path);
  double peak = 0;
  double total = 0;
  const double seconds = measure_seconds([&] {
    Index batch_count = 0;
    for (const Batch& batch : data::Loader(dataset, {.random = RandomStream{1}})) {
      total += sum(batch.input).item();
      if (++batch_count % 16 == 0) peak = std::max(peak, read_anonymous_megabytes());
    }
  });
  fmt::print(
      R"({{"workload": "mapped", "gigabytes": {:.2f}, "seconds": {:.2f}, "anonymous_mb": {:.1f}, "mean": {:.3f}}})"
      "\n",
      static_cast<double>(file_size(path)) / 1e9, seconds, peak, total / rows / width);
}

// Batches of 128. If `directory` has a subdirectory `images`, that is also timed, as an ImageFolder.
void time_loaders(const Path& directory) {
  const auto time_batches = [](std::string_view workload, const Dataset& dataset) {
    const data::Loader loader(dataset, {.batch_size = 128, .random = RandomStream{1}});
    Index batch_index = 0;
    report_timing(workload, [&] { loader[batch_index++ % loader.size()]; });
  };
  const data::Images images(cast(randint(0, 256, {12'800, 3, 32, 32}), u8), randint(0, 10, {12'800}));
  time_batches("plain", images);
  time_batches("augmented", data::Transformed(images, {data::random_flip(), data::random_crop(4),
                                                       data::normalize(data::channel_statistics(images))}));
  if (exists(directory / "images")) time_batches("image_folder", data::ImageFolder(directory / "images"));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, std::function<void(const Path&)>> workloads{
      {"tables", time_tables}, {"mapped", time_mapped}, {"batches", time_loaders}};
  require(argc == 3 && workloads.contains(argv[1]), "usage: data tables|mapped|batches DIRECTORY");
  io::make_folder(argv[2]);
  workloads.at(argv[1])(argv[2]);
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
