// luge inside a larger program, which has its own settings, threads and child processes.
#include <sched.h>

#include <cfenv>
#include <clocale>
#include <csignal>
#include <locale>
#include <thread>

#include <luge/models/cnn.hpp>
#include <luge/models/gpt.hpp>
#include <luge/models/lstm.hpp>

#include "core/cpus.hpp"
#include "support/files.hpp"
#include "support/process.hpp"
#include "train/hooks.hpp"
#include "train/signals.hpp"

extern "C" void openblas_set_num_threads(int count);
extern "C" int openblas_get_num_threads();

namespace {

struct PrefetchingDataset final : Dataset {
  PrefetchingDataset(const Tensor& inputs, const Tensor& targets) : samples(inputs, targets) {}
  Index size() const override { return samples.size(); }
  Batch batch(std::span<const Index> rows) const override { return samples.batch(rows); }
  Index prefetch() const override { return 2; }

  data::InMemory samples;
};

// Large enough to use the thread pool.
struct Training {
  explicit Training(DType dtype = f32) : samples(cast(randn({512, 96}), dtype), cast(randn({512, 2}), dtype)) {
    model.to(dtype);
  }

  StateDict run(FitOptions options = {}) {
    options.batch_size = 128;
    options.quiet = true;
    trainer.fit(samples, options);
    return take_snapshot(model);
  }

  nn::Sequential model = (seed(5), nn::Sequential{nn::Linear{96, 384}, nn::Tanh{}, nn::Linear{384, 2}});
  PrefetchingDataset samples;
  Trainer trainer{model, loss::MSE{}, optim::Adam{}};
};

void require_identical(const StateDict& actual, const StateDict& expected) {
  const CheckResult result = is_bitwise_equal(actual, expected);
  require(static_cast<bool>(result), "{}", result.failure);
}

std::string describe_process_settings() {
  std::string text =
      fmt::format("float mode {:x}\nlocales {} {}\ndirectory {}\n", detail::get_float_mode(),
                  std::setlocale(LC_ALL, nullptr), std::locale().name(), std::filesystem::current_path().string());
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    text += fmt::format("signal {}: {} {} {}\n", number, reinterpret_cast<void*>(action.sa_handler),
                        action.sa_flags & SA_RESTART, sigismember(&blocked, number));
  }
  for (char** variable = environ; *variable != nullptr; ++variable) text += *variable;
  return text;
}

// Writes and reads numbers with decimal and thousands separators in each format, and returns the text.
std::string write_and_read_numbers() {
  const TemporaryDirectory directory;
  Training training;
  training.run({.checkpoint = {directory / "checkpoint"}});
  Training().trainer.load_checkpoint(directory / "checkpoint");
  const History history{{.epoch = 1, .step = 12345, .loss = 1234.5, .lr = 0.25, .seconds = 0.5}};
  write_csv(history, directory / "history");
  write_report(history, directory / "report");
  save(training.model, directory / "weights");
  io::write_npy(directory / "array", zeros({1234}));

  std::string text =
      to_string(make_doubles({2}, {1234.5, 0.25})) + to_string(io::read_npy(directory / "array").shape());
  for (const char* name : {"history", "report", "weights", "array"}) text += io::read_file(directory / name);
  for (const auto& [key, value] : io::read_safetensors(directory / "checkpoint").metadata) text += value;
#ifdef LUGE_HAS_CSV
  const TemporaryFile table("x,y\n1234.5,0.5\n0.25,1e3\n7.75,2.5\n3.5,4.25\n9.5,1.5\n");
  text += data::TableEncoder::from_json(data::tabular(table.path, {.target = "y"}).encoder.to_json()).to_json();
#endif
  return text + std::to_string(cap_by_quota(64, "200000 100000"));
}

// The weights, after two steps, of three networks that together use every threaded kernel.
StateDict train_networks() {
  seed(3);
  StateDict state;
  const auto train = [&](nn::Layer&& model, const Tensor& inputs, const Shape& labels, std::string_view optimizer) {
    const PrefetchingDataset samples(inputs, cast(3 * rand(labels), i64));
    Trainer{model, loss::CrossEntropy{}, optim::make(optimizer, {}, {.clip_norm = 1})}.fit(
        samples, {.batch_size = samples.size() / 2, .quiet = true});
    for (const auto& [name, value] : take_snapshot(model)) state.push_back({std::string(optimizer) + name, value});
  };
  train(models::cnn(3, 3, {.width = 16}), randn({32, 3, 16, 16}), {32}, "adamw");
  train(models::LstmClassifier{32, 64, 3}, randn({128, 4, 32}), {128}, "muon");
  train(models::Gpt{3, {.context = 32, .width = 64, .blocks = 1}}, cast(3 * rand({32, 32}), i64), {32, 32}, "lion");
  return state;
}

}  // namespace

TEST_CASE("fit: leaves the process's settings unchanged, also after an exception") {
  const TemporaryDirectory directory;
  run_with_threads(2, [&] {
    const int blas_threads = openblas_get_num_threads();
    openblas_set_num_threads(2);
    const int initial_blas_threads = openblas_get_num_threads();  // a serial build stays at 1
    std::fesetround(FE_UPWARD);
    const std::string before = describe_process_settings();

    Training().run({.checkpoint = {directory / "checkpoint"}, .interruptible = true});
    CHECK(describe_process_settings() == before);
    Training(f64).run();
    Training failing;
    nn::init::constant(failing.model.parameters().back().value, 1e38);
    CHECK_THROWS_ERROR(failing.run({.interruptible = true}), "the loss is inf");
    CHECK(describe_process_settings() == before);
    CHECK(openblas_get_num_threads() == initial_blas_threads);

    std::fesetround(FE_TONEAREST);
    openblas_set_num_threads(blas_threads);
  });
}

TEST_CASE("Loader: prefetch threads block the host's signals") {
  run_with_threads(2, [] {
    struct SignalMaskDataset final : Dataset {
      Index size() const override { return 4; }
      Index prefetch() const override { return 1; }
      Batch batch(std::span<const Index> /*rows*/) const override {
        sigset_t blocked;
        pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
        return {full({1}, sigismember(&blocked, SIGTERM))};
      }
    } const dataset;
    for (const Batch& batch : data::Loader{dataset, {.batch_size = 1}}) CHECK(batch.input.item() == 1);
  });
}

TEST_CASE("locale: a forked host with a French locale writes and reads the same text" *
          doctest::skip(!exists(Path("/usr/share/i18n/locales/fr_FR")))) {
  const TemporaryDirectory locales;
  // NOLINTNEXTLINE(bugprone-command-processor): the command is fixed, apart from a temporary path
  REQUIRE(std::system(fmt::format("localedef -i fr_FR -f ISO-8859-1 '{}/fr'", locales.path().string()).c_str()) == 0);
  const std::string expected = write_and_read_numbers();
  CHECK(wait_for_success(run_in_child_process([&] {
    setenv("LOCPATH", locales.path().c_str(), 1);
    // C functions use the real locale. Streams also group thousands with an ASCII space, as its UTF-8 variant does.
    struct SpaceSeparator final : std::numpunct_byname<char> {
      using numpunct_byname::numpunct_byname;
      char do_thousands_sep() const override { return ' '; }
    };
    std::locale::global(std::locale("fr"));
    std::locale::global(std::locale(std::locale(), new SpaceSeparator("fr")));
    require(std::to_string(0.5) == "0,500000", "the locale is not active");
    require(write_and_read_numbers() == expected, "something depends on the locale");
  })));
}

TEST_CASE("fork: a child trains as its parent does, from the start or from the middle of an epoch") {
  run_with_threads(2, [] {
    for (const DType dtype : {f32, f64}) {
      const StateDict expected = Training(dtype).run();
      CHECK(wait_for_success(run_in_child_process([&] {
        alarm(60);
        require_identical(Training(dtype).run(), expected);
      })));

      pid_t child = -1;
      Training training(dtype);
      training.trainer.add(AfterStep{[&](Trainer&, Index step) {
        if (step == 1) child = fork();
        if (child == 0) alarm(60);
      }});
      const CheckResult is_identical = is_bitwise_equal(training.run(), expected);
      if (child == 0) _exit(is_identical ? 0 : 1);
      CHECK(is_identical);
      CHECK(wait_for_success(child));
    }
  });
}

TEST_CASE("fork: a child created during an interruptible fit has the host's signal handlers") {
  const auto before = std::signal(SIGTERM, SIG_IGN);
  Training training;
  training.trainer.add(AfterStep{[&](Trainer&, Index step) {
    if (step == 1)
      CHECK(wait_for_success(run_in_child_process(
          [] { require(std::signal(SIGTERM, SIG_DFL) == SIG_IGN, "the child has luge's handler"); })));
  }});
  training.run({.interruptible = true});
  std::signal(SIGTERM, before);
}

TEST_CASE("fit: SIGUSR1 interrupts the run, unless the host handles or ignores it") {
  for (const auto disposition : {SIG_DFL, SIG_IGN}) {
    const auto before = std::signal(SIGUSR1, disposition);
    Training training;
    Index step_count = 0;
    training.trainer.add(AfterStep{[&](Trainer&, Index) {
      if (++step_count == 1) std::raise(SIGUSR1);
    }});
    if (disposition == SIG_DFL) {
      CHECK_THROWS_ERROR(training.run({.interruptible = true}), "interrupted after step 1");
    } else {
      CHECK_NOTHROW(training.run({.interruptible = true}));
    }
    CHECK((std::signal(SIGUSR1, before) == disposition));
  }
}

TEST_CASE("SignalHandlerScope: a second SIGINT ends the process, also as PID 1") {
  const auto get_exit_code = [](pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  };
  const pid_t child = run_in_child_process([&] {
    if (unshare(CLONE_NEWPID) != 0) unshare(CLONE_NEWUSER | CLONE_NEWPID);  // if neither is permitted, any PID will do
    _exit(get_exit_code(run_in_child_process([] {
      const SignalHandlerScope watch;
      std::raise(SIGINT);
      std::this_thread::sleep_for(std::chrono::milliseconds(1100));
      std::raise(SIGINT);
    })));
  });
  CHECK(get_exit_code(child) == 128 + SIGINT);
}

TEST_CASE("fit: concurrent host threads each get the single-threaded result") {
  StateDict expected;
  run_with_threads(1, [&] { expected = train_networks(); });
  run_with_threads(3, [&] {
    CHECK(is_bitwise_equal(train_networks(), expected));
    StateDict other_weights;
    std::thread other([&] { other_weights = train_networks(); });
    CHECK(is_bitwise_equal(train_networks(), expected));
    other.join();
    CHECK(is_bitwise_equal(other_weights, expected));
  });
}

// With -fopenmp-simd among the flags that luge exports, clang would not compile this.
TEST_CASE("compile flags: a user's lambda may capture a structured binding") {
  const auto [inputs, targets] = std::pair{ones({2}), zeros({2})};
  CHECK([&] { return sum(inputs - targets).item(); }() == 2);
}
