#include <algorithm>
#include <cmath>

#include "train/hooks.hpp"

namespace {

const data::InMemory one_point{ones({1, 1}, f64), full({1}, 8, f64)};

}  // namespace

TEST_CASE("write_csv: writes a column for every score, and escapes their names") {
  const TemporaryDirectory directory;
  write_csv({{1, 10, 0.5, 0.1, 2, {{"=1+1", -1}}}, {2, 20, 0.25, 0.1, 3, {{"a,\"b\"\nc", NAN}}}}, directory / "file");
  CHECK(io::read_file(directory / "file") ==
        "epoch,step,loss,lr,seconds,'=1+1,\"a,\"\"b\"\"\nc\"\n"
        "1,10,0.5,0.1,2,-1,\n"
        "2,20,0.25,0.1,3,,nan\n");
}

TEST_CASE("CsvLog: equals the history after each epoch, also with a late score or a partial row") {
  const TemporaryDirectory directory;
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  trainer.add(callbacks::CsvLog{directory / "logs/history.csv"});
  trainer.add(AfterStep{[&](Trainer& self, Index step) {
    if (step == 4) self.add(ScriptedScore{"late", [](Index epoch) { return epoch; }});
    write_csv(self.history(), directory / "expected");
    if (step > 1) CHECK(io::read_file(directory / "logs/history.csv") == io::read_file(directory / "expected"));
  }});
  trainer.fit(one_point, {.epochs = 6, .quiet = true});
  io::append_file(directory / "logs/history.csv", "7,7,0.");
  trainer.fit(one_point, {.epochs = 9, .quiet = true});
}

TEST_CASE("write_report: has the curves and the confusion matrix, is self-contained, and escapes user text") {
  const TemporaryDirectory directory;
  const std::string markup = "</title><script>&";
  const History history{{1, 5, 0.5, 0.1, 1, {{markup, 1}, {"val_loss", 0.7}}}, {2, 10, NAN, 0.1, 1, {{markup, 2}}}};
  const Tensor confusion = make_doubles({2, 2}, {30, 10, 0, 57});
  write_report(history, directory / "page", {.title = markup, .confusion = confusion, .class_names = {markup, "b"}});
  const std::string page = io::read_file(directory / "page");
  for (const char* part : {"&lt;script&gt;&amp;", "<svg", "val_loss", "learning rate", ">57<", ">0.750<"})
    CHECK_MESSAGE(contains_text(page, part), part);
  for (const char* part : {"<script", "src=", "href=", "url("}) CHECK_MESSAGE(!contains_text(page, part), part);
  CHECK_THROWS_ERROR((write_report(history, directory / "page", {.confusion = confusion, .class_names = {"a"}})),
                     "2 classes");

  write_report({}, directory / "page", {.confusion = ones({300, 300})});
  CHECK(file_size(directory / "page") < 100'000);
}

TEST_CASE("TensorBoard: the event file is a sequence of complete records") {
  const TemporaryDirectory directory;
  if (!callbacks::TensorBoard::available()) {
    CHECK_THROWS_ERROR(callbacks::TensorBoard{directory.path()}, "protozero");
    return;
  }
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0.25}}};
  auto& board = trainer.add(callbacks::TensorBoard{directory.path(), {.every_steps = 2}});
  trainer.fit(one_point, {.epochs = 2, .quiet = true});
  CHECK_THROWS_ERROR(board.scalar("\xff", 1, 1), "UTF-8");

  const std::string file = io::read_file(std::filesystem::directory_iterator(directory.path())->path());
  std::vector<std::string> records;
  for (std::size_t offset = 0; offset < file.size(); offset += records.back().size() + 16)
    records.push_back(file.substr(offset + 12, static_cast<std::uint8_t>(file[offset])));
  REQUIRE(records.size() == 4);  // the version, epoch 1, step 2, epoch 2
  CHECK(contains_text(records[0], "brain.Event:2"));
  CHECK(contains_text(records[1], std::string("\x0a\x04loss\x15\0\0\x80\x42", 11)));  // 64
  CHECK(contains_text(records[2], "step/loss"));
}

TEST_CASE("TensorBoard: only a run that repeats steps purges earlier summaries") {
  if (!callbacks::TensorBoard::available()) return;
  const TemporaryDirectory directory;
  const auto count_purge_records = [&](const FitOptions& options) {
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::SGD{}};
    auto& board = trainer.add(callbacks::TensorBoard{directory / "logs"});
    trainer.fit(one_point, options);
    board.scalar("test_loss", 1, 0);
    const std::string purge_record = "\x3a\x02\x08\x01";  // session_log { status: START }
    return std::ranges::count_if(std::filesystem::directory_iterator(directory / "logs"), [&](const auto& entry) {
      return contains_text(io::read_file(entry.path()), purge_record);
    });
  };
  CHECK(count_purge_records({.epochs = 2, .checkpoint = {directory / "checkpoint"}, .quiet = true}) == 0);
  CHECK(count_purge_records(make_resume_options(directory / "checkpoint", 2)) == 0);
  CHECK(count_purge_records(make_resume_options(directory / "checkpoint", 3)) == 1);
}
