// Trains an image classifier on a directory that has one subdirectory per class.
#include <luge/luge.hpp>
#include <luge/models/cnn.hpp>

#include "output.hpp"
#include "run.hpp"

using namespace luge;

namespace {

struct Settings {
  Path data_directory, test_directory, output_directory, model_directory, predictions_file;
  std::vector<Path> input_files;
  Index size = 32;
  std::optional<Index> epochs;
  bool flip = false;
  std::uint64_t seed = 0;
};

std::string make_class_key(std::size_t label) { return fmt::format("class.{}", label); }

nn::Sequential make_model(const std::vector<std::string>& classes) {
  return models::cnn(3, std::ssize(classes), {.width = 16});
}

data::ImageFolder open_image_folder(const Path& directory, const data::ImageFolderOptions& options) {
  data::ImageFolder set(directory, options);
  if (!set.skipped().empty()) {
    fmt::print(stderr, "skipped {} entries that are not PNG or JPEG files in a class directory, such as {}\n",
               set.skipped().size(), set.skipped()[0].string());
  }
  return set;
}

// Decodes each image once if they all fit in 1 GiB, and otherwise in every epoch.
data::Source cache_images(const data::ImageFolder& set, Index size) {
  if (set.size() * 3 * size * size > (1 << 28)) return set;
  return data::InMemory(data::Loader(set, {.batch_size = set.size()})[0]);
}

void train(Settings settings) {
  seed(settings.seed);
  if (settings.test_directory.empty() && is_directory(settings.data_directory / "train") &&
      is_directory(settings.data_directory / "test")) {
    settings.test_directory = settings.data_directory / "test";
    settings.data_directory /= "train";
  }
  const data::ImageFolder images =
      open_image_folder(settings.data_directory, {.height = settings.size, .width = settings.size});
  const std::vector<std::string>& classes = images.class_names();
  require(classes.size() > 1, "{}: expected at least two classes", settings.data_directory.string());
  prepare_output_directory(settings.output_directory);

  data::Source train_set = cache_images(images, settings.size);
  data::Source test_set = train_set;
  if (settings.test_directory.empty()) {
    auto parts = data::split(train_set, {.seed = settings.seed, .stratify = images.labels()});
    train_set = parts.train;
    test_set = parts.test;
  } else {
    test_set = cache_images(open_image_folder(settings.test_directory,
                                              {.height = settings.size, .width = settings.size, .classes = classes}),
                            settings.size);
  }
  fmt::print(stderr, "{} classes, {} training images and {} test images\n", classes.size(), train_set->size(),
             test_set->size());

  const data::Transformed augmented{
      train_set, {data::random_flip(settings.flip ? 0.5 : 0), data::random_crop(settings.size / 16)}};
  nn::Sequential model = make_model(classes);
  Trainer trainer{model, loss::CrossEntropy{}, optim::AdamW{{.lr = 3e-3}}, schedule::OneCycle{}};
  // A small set needs more epochs to take enough steps.
  const Index epochs = settings.epochs.value_or(std::clamp<Index>(20'000 / augmented.size(), 10, 100));
  trainer.fit(augmented, {.epochs = epochs, .batch_size = 32});

  prepare_output_directory(settings.output_directory);  // another run may have finished meanwhile
  if (!settings.output_directory.empty()) {
    io::Safetensors saved{model.state_dict(), {{"size", std::to_string(settings.size)}}};
    for (std::size_t label = 0; label < classes.size(); ++label) saved.metadata[make_class_key(label)] = classes[label];
    io::write_safetensors(settings.output_directory / model_name, saved);
  }
  fmt::print("classes={} test_accuracy={:.4f}\n", classes.size(), trainer.evaluate(*test_set, metrics::accuracy));
}

void predict(const Settings& settings) {
  PredictionWriter predictions(settings.predictions_file);
  const Path path = settings.model_directory / model_name;
  const io::Safetensors saved = io::read_safetensors(path);
  std::vector<std::string> classes;
  while (saved.metadata.contains(make_class_key(classes.size())))
    classes.push_back(saved.metadata.at(make_class_key(classes.size())));
  require(!classes.empty() && saved.metadata.contains("size"), "{}: expected the metadata that --out saves",
          path.string());
  const Index size = std::stol(saved.metadata.at("size"));
  nn::Sequential model = make_model(classes);
  model.load_state_dict(saved.tensors);

  const nn::Inference inference;
  for (const Path& file : settings.input_files) {
    const Tensor logits = model(unsqueeze(io::read_image(file, {.height = size, .width = size}), 0));
    predictions.add_line(io::csv_cell(file.string()) + "," +
                         io::csv_cell(classes[argmax(logits, 1).to_vector<Index>()[0]]));
  }
  predictions.write();
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app{"Trains an image classifier on a directory that has one subdirectory per class."};
  auto* directory =
      app.add_option("DIR", settings.data_directory, "That directory, or one that contains train/ and test/");
  app.add_option("--test", settings.test_directory, "The test directory; by default a fifth is held out")
      ->needs(directory);
  app.add_option("--out", settings.output_directory, "The output directory for the model and class names")
      ->needs(directory);
  app.add_option("--size", settings.size, "Images are resized to this height and width")
      ->check(CLI::Range(8, 512))
      ->capture_default_str();
  app.add_option("--epochs", settings.epochs, "Passes over the training set: by default 10, or more if it is small");
  app.add_flag("--flip", settings.flip, "Add random horizontal flips, which suit photographs but not text");
  app.add_option("--seed", settings.seed, "The random seed, for the split, initialization and augmentation");
  auto* model =
      app.add_option("--model", settings.model_directory, "A directory that --out created")->excludes(directory);
  model->needs(
      app.add_option("--predict", settings.input_files, "Image files: prints the class of each")->needs(model));
  app.add_option("--predictions", settings.predictions_file, "A new file for only the predictions")->needs(model);
  return run_example(app, argc, argv, [&] {
    require(*directory || *model, "expected DIR, or --model DIR --predict FILE... See --help");
    *directory ? train(settings) : predict(settings);
  });
}
