// Fine-tunes a GPT-2 on token ids, or trains a small one on any text and samples from it.

#include "examples/gpt.h"

#include <fstream>
#include <sstream>

#include "support/command_line.h"

namespace example {
namespace {

struct Options {
  std::string data;
  std::string weights;
  std::string out = "gpt.safetensors";
  std::int64_t steps = 300;
  std::int64_t batch = 16;
  std::int64_t accumulate = 1;
  std::int64_t length = 128;
  bool recompute = false;
  bool bf16 = false;
};

Tensor read_bytes(const std::string& path) {
  std::ostringstream text;
  if (!(text << std::ifstream(path, std::ios::binary).rdbuf()))
    fail("cannot read {}, or it is empty", path);
  const std::string bytes = text.str();
  return from_values(std::vector<std::uint8_t>(bytes.begin(), bytes.end()));
}

/// Rows of `length` + 1 tokens, from one stream or from rows that are padded with negative ids.
Tensor rows_of(const Tensor& ids, std::int64_t length) {
  if (!is_integer(ids.dtype()) || ids.rank() < 1 || ids.rank() > 2)
    fail("token ids must be integers of [count] or [rows, length], not {}{}", ids.dtype(),
         ids.shape());
  const Tensor wide = cast(ids, DType::i64);
  const std::int64_t row = std::min(length + 1, std::max<std::int64_t>(ids.size(-1), 2));
  return reshape(pad(wide, {.after = (row - ids.size(-1) % row) % row, .value = -1}),
                 {unknown, row});
}

double count_predicted(const Tensor& tokens) {
  return sum(minimum(slice(tokens, {.axis = 1, .end = -1}),
                     slice(tokens, {.axis = 1, .start = 1})) >= 0)
      .item();
}

double mean_loss(const Gpt& model, const Tensor& rows, std::int64_t batch) {
  double total = 0;
  for (const auto& [tokens] : Batches({rows}, {.size = batch})) total += model.loss(tokens).item();
  return total / count_predicted(rows);
}

/// Goes on from `tokens` [1, T], looking back no further than training did.
std::string sample(const Gpt& model, Tensor tokens, std::int64_t length, std::int64_t count) {
  std::string text;
  while (std::ssize(text) < count) {
    const Sorted likeliest = topk(select(model(tokens), 1, -1), 10);
    const Tensor next = gather(likeliest.indices, 1, unsqueeze(categorical(likeliest.values), 1));
    tokens = slice(concat({tokens, cast(next, tokens.dtype())}, 1), {.axis = 1, .start = -length});
    const int byte = next.item<int>();
    text += byte >= ' ' || byte == '\n' ? static_cast<char>(byte) : ' ';
  }
  return text;
}

void train(const Options& options) {
  const bool is_new = options.weights.empty();
  Gpt model = is_new ? Gpt({}) : load_gpt2(options.weights);
  model.recomputes = options.recompute;
  model.dtype = options.bf16 ? DType::bf16 : DType::f32;

  const Tensor rows =
      rows_of(options.data.ends_with(".npy") ? read_npy(options.data) : read_bytes(options.data),
              std::min(options.length, model.config.context));
  const std::int64_t held = std::clamp<std::int64_t>(rows.size(0) / 10, 1, 64);
  if (rows.size(0) < 2)
    fail("{} is too short to train on some of it and hold out the rest", options.data);
  if (max(rows >= model.config.vocabulary).item<bool>())
    fail("{} has the id {}, but the model has {} tokens", options.data, max(rows).item(),
         model.config.vocabulary);
  const Tensor held_out = slice(rows, {.end = held});
  Batches batches({slice(rows, {.start = held})},
                  {.size = options.batch * options.accumulate, .shuffle = true});

  const Parameters all = model;
  AdamW adamw(all, {.beta2 = 0.95, .weight_decay = 0.1});
  adamw.set_group(all.matching({"*.bias", "*ln_*"}), {.weight_decay = 0});
  const OneCycle schedule{.peak_lr = is_new ? 3e-3 : 1e-4, .steps = options.steps, .warmup = 0.1};

  // What changes from step to step, as the count of tokens does, comes in as a tensor.
  auto accumulate = replay([&](const Tensor& part, const Tensor& tokens) {
    Tape tape;  // gradients outlive it, and add up
    Tensor share = model.loss(part) / tokens;
    tape.backward(share);
    return share;
  });

  fmt::print("{} parameters; before: held-out loss {:.4f}\n", all.count(),
             mean_loss(model, held_out, options.batch));
  Runtime::current().reset_peak_memory();
  for (std::int64_t step = 0; step < options.steps; ++step) {
    const auto [whole] = batches[step];
    const Tensor tokens = full({}, std::max(count_predicted(whole), 1.0));
    double loss = 0;
    for (const auto& [part] : Batches({whole}, {.size = options.batch}))
      loss += accumulate(part, tokens).item();
    clip_grad_norm(all, 1);
    adamw.set_lr(schedule(step));
    adamw.step();
    if ((step + 1) % (options.steps / 10 + 1) == 0)
      fmt::print("step {}: loss {:.4f}\n", step + 1, loss);
    std::fflush(stdout);
  }
  const std::int64_t peak = Runtime::current().memory().peak;
  fmt::print("after: held-out loss {:.4f}; tensors took at most {:.1f} MiB\n",
             mean_loss(model, held_out, options.batch), static_cast<double>(peak) / (1 << 20));
  save_gpt2(options.out, model);
  if (!is_new) return;
  const Tensor prompt = slice(slice(held_out, {.end = 1}), {.axis = 1, .end = 1});
  fmt::print("\n{}\n", sample(model, prompt, rows.size(1) - 1, 300));
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  example::Options options;
  return app::run_example("gpt", argc, argv, [&](CLI::App& program) {
    program
        .add_option("DATA", options.data, "Token ids in a .npy file, or any other file as bytes")
        ->required();
    program.add_option("--weights", options.weights,
                       "model.safetensors of a GPT-2 [default: a new, small model]");
    app::add_out_file(program, options.out, "Gets the trained model");
    app::add_number(program, "--steps", options.steps, "Updates of the weights", 1);
    app::add_number(program, "--batch", options.batch, "Rows on one tape", 1);
    app::add_number(program, "--accumulate", options.accumulate, "Tapes in one step", 1);
    app::add_number(program, "--length", options.length, "Tokens in a row", 1);
    program.add_flag("--recompute", options.recompute,
                     "Run each block again in backward, to save memory");
    program.add_flag("--bf16", options.bf16, "Compute in bf16, with f32 master weights");
    return [&] { example::train(options); };
  });
}
