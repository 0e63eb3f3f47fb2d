// Generates with a Llama-style model from Hugging Face's files, or fine-tunes it with LoRA. It
// reads and prints token ids; llm.py turns text into those and back.

#include <spool/core/debug/progress_bar.h>

#include "examples/llm_files.h"
#include "support/command_line.h"
#include "support/stopwatch.h"

namespace example {
namespace {

struct Options {
  std::string folder;
  std::string ids;
  std::string dtype;
  std::string adapter;
  std::int64_t count = 100;
  double temperature = 0;
  bool train = false;
  std::string out = "adapter";
  std::int64_t rank = 8;
  std::int64_t steps = 100;
  std::int64_t batch = 2;
  std::int64_t length = 128;
  double lr = 1e-3;
};

Tensor read_ids(const std::string& path, std::int64_t vocabulary) {
  std::ifstream file(path);
  if (!file) fail("cannot open {}", path);
  std::vector<std::int64_t> ids;
  for (std::string word; file >> word;) {
    std::int64_t& id = ids.emplace_back(-1);
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, id).ptr != end || id < 0 || id >= vocabulary)
      fail("{} has '{:.20}', which is not a token id below {}", path, word, vocabulary);
  }
  if (ids.empty()) fail("{} has no token ids", path);
  return from_values(ids);
}

void generate(const Llama& model, const Tensor& prompt, const Options& options) {
  const std::int64_t known = prompt.count();
  if (known >= model.config.context)
    fail("the prompt of {} tokens fills the model's context of {}", known, model.config.context);
  const std::int64_t end = known + std::min(options.count, model.config.context - known);
  const Llama::Cache cache = model.make_cache(end);
  // Each reach needs a plan of its own, so it grows in strides, and a mask hides the rest.
  constexpr std::int64_t stride = 64;
  const auto extend = [&](const Tensor& tokens, const Tensor& positions, std::int64_t last) {
    const std::int64_t reach = std::min((last / stride + 1) * stride, end);
    const Tensor logits = model.extend(cache, tokens, positions, reach);
    const bool draws = options.temperature > 0;
    return reshape(draws ? categorical(logits / options.temperature) : argmax(logits, {.axis = 0}),
                   {1});
  };

  Tensor token;
  for (std::int64_t start = 0; start < known; start += stride) {
    const Tensor part = slice(prompt, {.start = start, .end = start + stride});
    token = extend(part, start + arange(part.count()), start);
  }
  auto step = replay(extend, {.max_plans = 1});
  const app::Stopwatch stopwatch;
  std::int64_t position = known;
  for (; std::ranges::count(model.config.end_tokens, token.item<std::int64_t>()) == 0; ++position) {
    fmt::print("{}\n", token.item<std::int64_t>());
    std::fflush(stdout);
    if (position + 1 == end) break;
    token = step(token, from_values({position}), position);
  }
  if (position == known) return;
  fmt::print(stderr, "\n{:.1f} tokens/s after the prompt; tensors took at most {:.0f} MiB\n",
             static_cast<double>(position - known) / stopwatch.seconds(),
             static_cast<double>(Runtime::current().memory().peak) / (1 << 20));
}

void fine_tune(Llama& model, const Tensor& ids, const Options& options) {
  if (ids.count() < 2) fail("{} has only one token to train on", options.ids);
  std::filesystem::create_directories(options.out);
  if (options.adapter.empty()) add_adapter(model, options.rank);
  const std::int64_t length = std::min({options.length, model.config.context, ids.count() - 1}) + 1;
  AdamW adamw(model, {.weight_decay = 0});
  const OneCycle schedule{.peak_lr = options.lr, .steps = options.steps, .warmup = 0.1};
  auto learn = replay([&](const Tensor& starts) {
    Tape tape;
    Tensor loss = model.loss(ids[starts + arange(length)]);
    tape.backward(loss);
    clip_grad_norm(adamw, 1);
    adamw.step();
    return loss;
  });

  ProgressBar progress(options.steps);
  progress.print(fmt::format("training {} parameters", adamw.parameters().count()));
  for (std::int64_t step = 1; step <= options.steps; ++step) {
    adamw.set_lr(schedule(step - 1));
    const double loss =
        learn(random_integers({options.batch, 1}, 0, ids.count() - length + 1)).item();
    if (!std::isfinite(loss)) fail("the loss is {} at step {}, so nothing is saved", loss, step);
    progress.advance();
    if (step == 1 || step == options.steps || step % (options.steps / 10 + 1) == 0)
      progress.print(fmt::format("step {}: loss {:.4f}", step, loss));
  }
  save_adapter(options.out, model);
  progress.print(fmt::format("The adapter is in {}", options.out));
}

void run(const Options& options) {
  std::optional<DType> dtype;
  if (!options.dtype.empty()) dtype = options.dtype == "f32" ? DType::f32 : DType::bf16;
  Llama model = load_llama(options.folder, dtype);
  if (!options.adapter.empty()) load_adapter(options.adapter, model);
  const Tensor ids = read_ids(options.ids, model.config.vocabulary);
  options.train ? fine_tune(model, ids, options) : generate(model, ids, options);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  example::Options options;
  return app::run_example("llm", argc, argv, [&](CLI::App& program) {
    program.add_option("FOLDER", options.folder, "With config.json and the weights")->required();
    program.add_option("IDS", options.ids, "A file of token ids, with spaces between")->required();
    program.add_option("--dtype", options.dtype, "To compute in [default: the folder's]")
        ->check(CLI::IsMember({"f32", "bf16"}));
    program.add_option("--adapter", options.adapter, "The folder of an adapter to apply");
    app::add_number(program, "--count", options.count, "The most tokens to generate", 1);
    program.add_option("--temperature", options.temperature, "0 takes the likeliest token")
        ->check(CLI::NonNegativeNumber);
    program.add_flag("--train", options.train, "Train an adapter on IDS, and generate nothing");
    program.add_option("--out", options.out, "The folder that gets the adapter");
    app::add_number(program, "--rank", options.rank, "Of a new adapter", 1, 4096);
    app::add_number(program, "--steps", options.steps, "Updates of the adapter", 1);
    app::add_number(program, "--batch", options.batch, "Rows in a step", 1);
    app::add_number(program, "--length", options.length, "Tokens in a row", 1);
    program.add_option("--lr", options.lr, "The highest learning rate")->check(CLI::PositiveNumber);
    return [&] { example::run(options); };
  });
}
