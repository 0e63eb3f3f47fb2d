// Trains an LSTM or a GRU to predict the next step of your own sequences, of any lengths:
//
//   .npz   one array of [length] or [length, features] for each sequence
//   .npy   [sequences, length] or [sequences, length, features], with NaN after each one's end
//   other  CSV, with a row for each step and the number of its sequence in the first column

#include <spool/spool.h>

#include <filesystem>

#include "support/command_line.h"

namespace example {
namespace {

using namespace spool;

constexpr std::int64_t batch_size = 16;
constexpr std::int64_t hidden = 64;

struct Options {
  std::string data;
  CsvOptions csv{.dtype = DType::f64};
  std::string cell = "lstm";
  std::string out = "sequences.safetensors";
  std::int64_t steps = 300;
  std::int64_t truncate = 32;
};

std::vector<Tensor> split_by_first_column(const Tensor& table) {
  if (table.size(1) < 2)
    fail("a CSV file needs a column that numbers the sequences, and one for each feature");
  if (!(max(abs(select(table, 1, 0))).item() < 0x1p53))
    fail("the first column must number the sequences, below 2^53");
  const Sorted ids = sort(select(table, 1, 0));
  std::map<double, std::int64_t> lengths;
  for (const double id : ids.values.to_vector<double>()) ++lengths[id];
  std::vector<std::int64_t> sizes;
  sizes.reserve(lengths.size());
  for (const auto& [id, length] : lengths) sizes.push_back(length);
  return split(index_select(slice(table, {.axis = 1, .start = 1}), 0, ids.indices), sizes);
}

/// Each as f64 [length, features] on the host.
std::vector<Tensor> read_sequences(const Options& options) {
  const RuntimeScope on_host(Runtime::on("cpu"));
  const std::string extension = std::filesystem::path(options.data).extension();
  std::vector<Tensor> arrays;
  if (extension == ".npz") {
    for (const auto& [name, array] : read_npz(options.data)) arrays.push_back(array);
  } else if (extension == ".npy") {
    const Tensor all = read_npy(options.data);
    for (std::int64_t n = 0; all.rank() > 1 && n < all.size(0); ++n)
      arrays.push_back(select(all, 0, n));
  } else {
    arrays = split_by_first_column(read_csv(options.data, options.csv).values);
  }
  if (arrays.size() < 2) fail("{} must hold at least two sequences", options.data);

  std::vector<Tensor> sequences;
  for (const Tensor& array : arrays) {
    const Tensor x = cast(array.rank() == 1 ? unsqueeze(array, 1) : array, DType::f64);
    if (x.rank() != 2)
      fail("sequence {} of {} must be [length, features], not {}", sequences.size(), options.data,
           x.shape());
    // NOLINTNEXTLINE(misc-redundant-expression): NaN differs
    const auto length = sum(max(x == x, {.axis = 1})).item<std::int64_t>();
    sequences.push_back(slice(x, {.end = length}));
    if (length < 2 || !std::isfinite(sum(sequences.back()).item()))
      fail("sequence {} of {} needs two steps or more, all of them finite", sequences.size() - 1,
           options.data);
  }
  return sequences;
}

template <class Cell>
struct Forecaster {
  using State = decltype(Cell::Result::state);

  explicit Forecaster(const Tensor& steps)
      : centre(mean(steps, {.axis = 0})),
        spread(where(max(steps, {.axis = 0}) > min(steps, {.axis = 0}),
                     sqrt(var(steps, {.axis = 0})), 1)),
        rnn(steps.size(1), hidden),
        out(hidden, steps.size(1)) {}

  /// Standardized `x` [T, B, features] -> the squared errors of predicting steps 1 to T - 1,
  /// summed.
  Tensor error(const Tensor& x, const Tensor& mask, State& state) const {
    const Tensor given = slice(x, {.end = -1});
    const Tensor is_asked = slice(mask, {.start = 1});
    const auto [output, last] = rnn(given, is_asked, state);
    state = last;
    return sum(unsqueeze(is_asked, 2) *
               mse_loss(given + out(output), slice(x, {.start = 1}), {Reduction::none})) /
           x.size(2);
  }

  void visit(Visitor& v) {
    v("centre", centre);
    v("spread", spread);
    v("rnn", rnn);
    v("out", out);
  }

  Tensor centre, spread;  // on the host, where batches are made
  Cell rnn;
  Linear out;
};

template <class Cell>
void train(const Options& options) {
  std::vector<Tensor> training = read_sequences(options);
  const std::vector<std::int64_t> order =
      argsort(uniform({std::ssize(training)})).to_vector<std::int64_t>();
  for (std::size_t n = 0; n < order.size(); ++n) std::swap(training[n], training[order[n]]);
  const std::vector<Tensor> validation(training.end() - (std::ssize(training) + 4) / 5,
                                       training.end());
  training.resize(training.size() - validation.size());

  const Tensor steps = concat(training);
  Forecaster<Cell> model(steps);
  fmt::print(
      "{} training sequences of {} steps in all, {} for validation; the features average {}\n",
      training.size(), steps.size(0), validation.size(), model.centre);
  const auto batch_of = [&](List<Tensor> sequences) {
    const auto [values, mask] = pad_sequences(sequences);
    return std::vector{
        cast((values - model.centre) / model.spread * unsqueeze(mask, 2), DType::f32), mask};
  };
  const auto validate = [&] {
    double total = 0;
    double count = 0;
    for (std::size_t n = 0; n < validation.size(); n += batch_size) {
      const std::vector<Tensor> batch =
          batch_of(std::span(validation)
                       .subspan(n, std::min<std::size_t>(batch_size, validation.size() - n)));
      const Device& device = Runtime::current().device();
      typename Forecaster<Cell>::State state;
      total += model.error(batch[0].to(device), batch[1].to(device), state).item();
      count += sum(slice(batch[1], {.start = 1})).item();
    }
    return total / count;
  };

  Prefetcher batches(options.steps, [&](std::int64_t /*step*/) {
    std::vector<Tensor> chosen;
    for (const std::int64_t n :
         random_integers({batch_size}, 0, std::ssize(training)).to_vector<std::int64_t>())
      chosen.push_back(training[n]);
    return batch_of(chosen);
  });
  Adam adam(model);
  const OneCycle schedule{.peak_lr = 1e-2, .steps = options.steps};
  fmt::print("before: validation error {:.4f} of the variance\n", validate());
  for (std::int64_t step = 0; step < options.steps; ++step) {
    const std::vector<Tensor> batch = batches[step];
    adam.set_lr(schedule(step));
    typename Forecaster<Cell>::State state;
    // The state goes on from piece to piece, but to each new tape it is a constant.
    for (std::int64_t start = 0; start + 1 < batch[0].size(0); start += options.truncate) {
      const SliceOptions piece{.start = start, .end = start + options.truncate + 1};
      Tape tape;
      tape.backward(model.error(slice(batch[0], piece), slice(batch[1], piece), state) /
                    (batch_size * options.truncate));
      clip_grad_norm(model, 1);
      adam.step();
    }
  }
  fmt::print("after: validation error {:.4f} of the variance\n", validate());
  save(options.out, model);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  example::Options options;
  return app::run_example("sequences", argc, argv, [&](CLI::App& program) {
    program.add_option("DATA", options.data, "A .npz, .npy or CSV file")->required();
    program.add_option("--cell", options.cell)->check(CLI::IsMember({"lstm", "gru"}));
    app::add_out_file(program, options.out, "Gets the trained model");
    app::add_number(program, "--steps", options.steps, "Batches to train on", 1);
    app::add_number(program, "--truncate", options.truncate, "Time steps that a gradient goes back",
                    1);
    program.add_option("--header", options.csv.header, "Whether a CSV file's first row is names");
    program.add_option("--decimal", options.csv.decimal, "Its decimal mark");
    app::add_number(program, "--skip-lines", options.csv.skip_lines, "Lines of title above it", 0);
    program.add_flag("--skip-empty-rows", options.csv.skip_empty_rows,
                     "Rows of delimiters alone are spacers");
    return [&] {
      options.cell == "lstm" ? example::train<spool::Lstm>(options)
                             : example::train<spool::Gru>(options);
    };
  });
}
