// convert INPUT OUTPUT [HEIGHT WIDTH]: reads a file with luge, and writes its contents as .npy or .npz.
#include <luge/io/image.hpp>
#include <luge/io/npy.hpp>
#include <luge/io/table.hpp>

using namespace luge;

int main(int argc, char** argv) try {
  require(argc == 3 || argc == 5, "usage: convert INPUT OUTPUT [HEIGHT WIDTH]");
  const Path input_path = argv[1];
  const Path output_path = argv[2];
  if (input_path.extension() == ".npz") {
    io::write_npz(output_path, io::read_npz(input_path), {.compressed = output_path.stem() == "compressed"});
  } else if (input_path.extension() == ".npy") {
    io::write_npy(output_path, io::read_npy(input_path));
  } else if (input_path.extension() == ".csv") {
    io::write_npy(output_path, io::read_table(input_path).to_tensor(f64));
  } else {
    io::write_npy(output_path, argc == 3 ? io::read_image(input_path)
                                         : io::read_image(input_path, {std::stol(argv[3]), std::stol(argv[4])}));
  }
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
