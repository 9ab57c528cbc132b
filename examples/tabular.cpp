// Learns to predict one column of a table from the others, and runs the saved model on new rows.
#include <map>

#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>

#include "output.hpp"
#include "run.hpp"

using namespace luge;

namespace {

struct Settings {
  Path file, output_directory, model_directory, input_file, predictions_file;
  data::TabularOptions table;
  std::vector<std::string> missing, not_missing;
  Index epochs = 200;
};

nn::Sequential make_model(const data::TableEncoder& encoder) {
  return models::mlp({encoder.features(), 128, 128, encoder.outputs()}, {.dropout = 0.1});
}

Trainer make_trainer(nn::Layer& model, data::Task task) {
  const optim::AdamWRule rule{.lr = 3e-3};
  if (task == data::Task::regression) return {model, loss::MSE{}, optim::AdamW{rule}};
  return {model, loss::CrossEntropy{}, optim::AdamW{rule}};
}

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) fmt::print(stderr, "{}\n", note);
}

void train(const Settings& settings) {
  seed(settings.table.seed);
  const auto [encoder, train_set, test_set, notes] = data::tabular(settings.file, settings.table);
  print_notes(notes);
  prepare_output_directory(settings.output_directory);
  const bool is_classification = encoder.task() == data::Task::classification;
  const Index batch_size = std::clamp<Index>(train_set.size() / 64, 16, 512);
  const auto fit = [&](Trainer& trainer, const Dataset& set, Index epochs) {
    trainer.add(callbacks::AverageWeights{});
    trainer.fit(set, {.epochs = epochs, .batch_size = batch_size, .quiet = true});
  };

  // Early stopping on a validation split of the training rows selects the epoch count. The test rows are not used.
  Index epochs = settings.epochs;
  if (train_set.size() >= 50) {
    const auto [trial_set, validation] = data::split(train_set, {.test = 0.15, .seed = settings.table.seed});
    nn::Sequential trial = make_model(encoder);
    Trainer trainer = make_trainer(trial, encoder.task());
    trainer.add(callbacks::Validation{validation});
    const auto& stopping = trainer.add(callbacks::EarlyStopping{{.patience = 15}});
    fit(trainer, trial_set, epochs);
    // On a small validation set, the best epoch can come by chance before the model has converged.
    constexpr Index min_steps = 300;
    epochs = std::min(epochs, std::max(stopping.best_epoch(), ceil_div(min_steps * batch_size, train_set.size())));
  }
  fmt::print(stderr, "training for {} epochs on {} rows of {} features\n", epochs, train_set.size(),
             encoder.features());
  nn::Sequential model = make_model(encoder);
  Trainer trainer = make_trainer(model, encoder.task());
  fit(trainer, train_set, epochs);

  prepare_output_directory(settings.output_directory);  // another run may have finished meanwhile
  if (!settings.output_directory.empty())
    io::write_safetensors(settings.output_directory / model_name,
                          {model.state_dict(), {{"encoder", encoder.to_json()}}});
  fmt::print("task={} train_rows={} test_rows={} ", is_classification ? "classification" : "regression",
             train_set.size(), test_set.size());
  if (is_classification) return fmt::print("test_accuracy={:.4f}\n", trainer.evaluate(test_set, metrics::accuracy));
  fmt::print("test_mae={:.5g} test_r2={:.4f}\n", trainer.evaluate(test_set, metrics::mae) * encoder.target().scale(),
             trainer.evaluate(test_set, metrics::r2));
}

void predict(const Settings& settings) {
  PredictionWriter predictions(settings.predictions_file);
  const Path path = settings.model_directory / model_name;
  const io::Safetensors saved = io::read_safetensors(path);
  require(saved.metadata.contains("encoder"), "{}: expected the metadata that --out saves", path.string());
  const auto encoder = data::TableEncoder::from_json(saved.metadata.at("encoder"));
  nn::Sequential model = make_model(encoder);
  model.load_state_dict(saved.tensors);

  const data::EncodedTable rows = encoder.inputs(settings.input_file, settings.table.format);
  print_notes(rows.notes());
  const nn::Inference inference;
  for (const Batch& batch : data::Loader(rows)) {
    if (encoder.task() == data::Task::classification) {
      for (const std::string& label : encoder.labels(model(batch.input))) predictions.add_line(io::csv_cell(label));
    } else {
      for (const double value : encoder.values(model(batch.input))) predictions.add_line(fmt::format("{}", value));
    }
  }
  predictions.write();
}

void add_format_options(CLI::App& app, Settings& settings) {
  io::TableOptions& format = settings.table.format;
  const auto make_character_parser = [](std::optional<char>& target) {
    return [&target](const std::string& word) {
      const std::map<std::string, char> words{{"tab", '\t'}, {"\\t", '\t'}, {"space", ' '}, {"none", '\0'}};
      require(word.size() == 1 || words.contains(word), "expected one character, tab, space or none, got \"{}\"", word);
      target = word.size() == 1 ? word[0] : words.at(word);
    };
  };
  const auto take_one_value = [](CLI::Option* option) { option->allow_extra_args(false); };
  auto& group = *app.add_option_group("File format", "Needed only if the format is ambiguous");
  group.add_option_function<std::string>("--delimiter", make_character_parser(format.delimiter),
                                         "A character, tab or space");
  group.add_option_function<std::string>("--decimal", make_character_parser(format.decimal),
                                         "The decimal mark: . or ,");
  group.add_option_function<std::string>("--quote", make_character_parser(format.quote),
                                         "The quote character, or none");
  group.add_flag_function(
      "--merge-case,!--no-merge-case",
      [&settings](std::int64_t flag_count) { settings.table.merge_case = flag_count > 0; },
      "Whether categories that differ only in letter case are merged");
  group.add_flag_function(
      "--header,!--no-header", [&format](std::int64_t flag_count) { format.header = flag_count > 0; },
      "Whether the table has a header line");
  group.add_option("--skip-lines,--skip_lines", format.skip_lines, "Lines to skip above the table");
  group.add_option("--skip-footer,--skip_footer", format.skip_footer, "Lines to skip below the table");
  group.add_option("--max-bytes,--max_bytes", format.max_bytes, "The maximum decompressed size");
  take_one_value(group.add_option("--missing", settings.missing, "An extra missing-value marker; may be repeated"));
  take_one_value(group.add_option("--not-missing", settings.not_missing,
                                  "A marker such as NA to read as a value; may be repeated"));
  take_one_value(group.add_option("--text", format.text, "A column to read as categories; may be repeated"));
  take_one_value(group.add_option("--ignore", settings.table.ignore, "A column to exclude; may be repeated"));
  take_one_value(
      group.add_option("--keep", settings.table.keep, "A column never to exclude automatically; may be repeated"));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  const std::map<std::string, data::Task> tasks{{"classification", data::Task::classification},
                                                {"regression", data::Task::regression}};
  std::string task;
  CLI::App app{"Learns to predict one column of a table from the others."};
  auto* file = app.add_option("FILE", settings.file, "The training table: a delimited text file, optionally gzipped");
  file->needs(app.add_option("--target", settings.table.target,
                             "The column to predict: a name, or an index from 0, or from the end when negative")
                  ->needs(file));
  app.add_option("--test", settings.table.test_file, "The test table; by default a fifth is held out")->needs(file);
  app.add_option("--out", settings.output_directory, "The output directory for the model")->needs(file);
  app.add_option("--task", task, "By default, inferred from the target")->check(CLI::IsMember(tasks))->needs(file);
  app.add_option("--epochs", settings.epochs, "The maximum epoch count")->capture_default_str();
  app.add_option("--seed", settings.table.seed, "The random seed, for the split, initialization and shuffling");
  auto* model = app.add_option("--model", settings.model_directory, "A directory that --out created")->excludes(file);
  model->needs(
      app.add_option("--predict", settings.input_file, "A table: prints a prediction for each row")->needs(model));
  app.add_option("--predictions", settings.predictions_file, "A new file for only the predictions")->needs(model);
  add_format_options(app, settings);
  return run_example(app, argc, argv, [&] {
    require(*file || *model, "expected FILE --target NAME, or --model DIR --predict FILE. See --help");
    if (!task.empty()) settings.table.task = tasks.at(task);
    std::ranges::copy(settings.missing, std::back_inserter(settings.table.format.missing));
    for (const std::string& word : settings.not_missing) std::erase(settings.table.format.missing, word);
    *file ? train(settings) : predict(settings);
  });
}
