// The datasets that read their files a batch at a time.
#include "support/files.hpp"

using namespace std::string_literals;

TEST_CASE("MappedNpy: returns the requested rows, cast to the input and target dtypes") {
  const TemporaryDirectory directory;
  const Tensor inputs = randn({700, 2, 3}, f64);
  io::write_npy(directory / "x.npy", inputs);
  io::write_npy(directory / "y.npy", cast(arange(700) > 5, u8));
  const data::MappedNpy dataset(directory / "x.npy", directory / "y.npy");
  const Batch batch = dataset.batch(std::vector<Index>{699, 4, 5, 6, 4});
  CHECK(is_bitwise_equal(batch.input, cast(index_select(inputs, 0, make_labels({699, 4, 5, 6, 4})), f32)));
  CHECK(is_bitwise_equal(batch.target, make_labels({1, 0, 0, 1, 0})));
  Tensors batch_inputs;
  const data::MappedNpy float64_dataset(directory / "x.npy", {}, f64);
  for (const Batch& loaded_batch : data::Loader(float64_dataset, {.batch_size = 64}))
    batch_inputs.push_back(loaded_batch.input);
  CHECK(is_bitwise_equal(cat(batch_inputs), inputs));

  CHECK_THROWS_ERROR(dataset.batch(std::vector<Index>{700}), "row 700");
  io::write_npy(directory / "short.npy", zeros({3}));
  CHECK_THROWS_ERROR(data::MappedNpy(directory / "x.npy", directory / "short.npy"), "short.npy", "[3]", "[700, 2, 3]");
  resize_file(directory / "x.npy", 200);
  CHECK_THROWS_ERROR(dataset.batch(std::vector<Index>{699}), "x.npy", "shrunk");
  CHECK_THROWS_ERROR(data::MappedNpy(directory / "x.npy"), "x.npy", "truncated");
}

TEST_CASE("MappedNpy: accepts big-endian and Fortran-order files, and rejects gzipped ones") {
  const std::string file =
      make_npy_file("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2, 2)}", "\0\0\0\4\0\2\0\6\0\1\0\5\0\3\0\7"s);
  const TemporaryFile uncompressed(file, "x.npy");
  CHECK(is_bitwise_equal(data::MappedNpy(uncompressed.path).batch(std::vector<Index>{1, 0}).input,
                         tensor<float>({2, 2, 2}, {4, 5, 6, 7, 0, 1, 2, 3})));
  CHECK_THROWS_ERROR(data::MappedNpy(TemporaryFile(file, "x.npy", true).path), "gzipped");
}

#ifdef LUGE_HAS_IMAGES

TEST_CASE("ImageFolder: sorts its classes, skips unrelated files, and reads images lazily") {
  const TemporaryDirectory directory;
  const std::string gray_png = io::read_file(get_fixture_path("images/grey.png"));
  for (const char* name : {"owl/b.PNG", "owl/old/a.png", "cat/z.Jpeg", ".cache/x.png", "__MACOSX/x.png", "cover.png"})
    write_test_file(directory / name, gray_png);
  for (const char* name : {".DS_Store", "cat/.DS_Store", "cat/._z.Jpeg", "cat/notes.txt", "owl/z.jpg"})
    write_test_file(directory / name, "junk");
  create_directory(directory / "empty");

  const data::ImageFolder dataset(directory.path(), {.height = 3, .width = 1});
  CHECK(dataset.class_names() == std::vector<std::string>{"cat", "owl"});
  CHECK(is_bitwise_equal(dataset.labels(), make_labels({0, 1, 1, 1})));
  CHECK(dataset.skipped() == std::vector{directory / "cat/notes.txt", directory / "cover.png", directory / "empty"});
  const Batch batch = dataset.batch(std::vector<Index>{2, 0});
  CHECK(is_close(batch.input, full({2, 3, 3, 1}, 0.4)));
  CHECK(is_bitwise_equal(batch.target, make_labels({1, 0})));
  CHECK_THROWS_ERROR(dataset.batch(std::vector<Index>{0, 3}), "owl/z.jpg");

  CHECK(is_bitwise_equal(data::ImageFolder(directory.path(), {.classes = {"owl", "bat", "cat"}}).labels(),
                         make_labels({2, 0, 0, 0})));
  CHECK_THROWS_ERROR(data::ImageFolder(directory.path(), {.classes = {"cat"}}), "\"owl\"");
  CHECK_THROWS_ERROR(data::ImageFolder(directory / "cat"), "a subdirectory");
  CHECK_THROWS_ERROR(data::ImageFolder(directory / "absent"), "absent");
  create_directory_symlink(directory / "owl", directory / "owl/loop");
  CHECK_THROWS_ERROR(data::ImageFolder(directory.path()), "loop", "link");
}

TEST_CASE("ImageFolder: classes match exactly, or else across letter case and Unicode form") {
  const TemporaryDirectory directory;
  for (const char* name : {"CAFE\u0301/a.png", "owl/b.png"}) write_test_file(directory / name, "");
  const std::vector<std::string> classes{"Owl", "owl", "caf\u00e9"};
  const data::ImageFolder dataset(directory.path(), {.classes = classes});
  CHECK(is_bitwise_equal(dataset.labels(), make_labels({2, 1})));
  CHECK(data::split(dataset).test.class_names() == classes);
  CHECK_THROWS_ERROR(data::ImageFolder(directory.path(), {.classes = {"Owl", "OWL", "caf\u00e9"}}), "\"owl\"");
}

TEST_CASE("ImageFolder: a class with only unsupported file types is an error") {
  const TemporaryDirectory directory;
  for (const char* name : {"cat/a.png", "dog/b.png", "owl/old/c.webp"}) write_test_file(directory / name, "");
  CHECK_THROWS_ERROR(data::ImageFolder(directory.path()), "owl: ", "c.webp");
}

TEST_CASE("ImageFolder: train and test subdirectories are not read as two classes") {
  const TemporaryDirectory directory;
  for (const char* name : {"train/cat/a.png", "test/cat/b.png"}) write_test_file(directory / name, "");
  CHECK_THROWS_ERROR(data::ImageFolder(directory.path()), "not classes");
}

#endif
