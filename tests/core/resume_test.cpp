// A run that is stopped at any step, and loaded into any other, goes on with the same bits.

#include "checks.h"
#include "core/folder.h"

namespace {

/// An optimizer as a user would write it.
class Adagrad : public Optimizer {
 public:
  explicit Adagrad(Parameters weights) : Optimizer(std::move(weights), 0.1) {}

 private:
  void update(Backend& /*backend*/, std::size_t n, const Tensor& weight, const Tensor& gradient,
              const Tensor& lr) override {
    const PauseRecording pause;
    sums_[n].assign(sums_[n] + gradient * gradient);
    weight.assign(weight - lr * gradient / (sqrt(sums_[n]) + 1));
  }

  std::vector<Tensor> sums_ = add_moments("sum");
};

struct Stack {
  Stack() { Parameters(stem).freeze(); }
  void visit(Visitor& v) {
    v("stem", stem);
    v("norm", norm);
    v("drop", drop);
    v("head", head);
  }

  Linear stem{3, 4};
  BatchNorm norm{4};
  Dropout drop{0.25};
  Linear head{4, 2};
};

/// It changes something at most of its 12 steps, each time by a call that is not made again.
struct VariedRun {
  static constexpr std::int64_t steps = 12;

  void change_settings(std::int64_t step) {
    if (step == 1) adam.set_group({net.head.bias}, {.lr_scale = 3});
    if (step == 3) Parameters(net.stem).unfreeze();
    if (step == 4 && sets_modes) set_mode(net.norm, Mode::test);
    if (step == 5) adam.set_group({net.head.bias, net.stem.bias}, {.weight_decay = 0.5});
    if (step == 6) net.head.weight.freeze();
    if (step == 7) adam.set_lr(0.02);
    if (step == 8 && sets_modes) set_mode(net, Mode::test);
    if (step == 9) net.head.weight.unfreeze();
    if (step == 10) set_mode(net, std::nullopt);
  }

  void learn_until(std::int64_t last) {
    if (batches.position() == last) return;
    for (const auto& [x, label] : batches.epochs(4)) {
      const std::int64_t step = batches.position() - 1;
      change_settings(step);
      {
        Tape tape;
        Tensor y = net.head(net.drop(net.norm(net.stem(x))));
        if (step % 4 != 0) y = y * cast(gain, DType::f32);
        tape.backward(cross_entropy(y, cast(label, DType::i64)));
      }
      if (step % 3 == 2) adam.step();
      if (step % 5 == 4) sgd.step();
      if (step % 6 == 5) adagrad.step();
      if (step + 1 == last) return;
    }
  }

  void visit(Visitor& v) {
    v("net", net);
    v("gain", gain);
    v("batches", batches);
    v("adam", adam);
    v("sgd", sgd);
    v("adagrad", adagrad);
  }

  bool sets_modes = true;
  Stack net{};
  Parameter gain{ones({2}, {DType::bf16})};
  Batches<2> batches{{reshape(sin(arange(30)), {10, 3}), arange(10) < 4},
                     {.size = 4, .shuffle = true}};
  AdamW adam{net, {.lr = 0.05}};
  Sgd sgd{{gain, net.norm.bias}, {.lr = 0.1, .momentum = 0.5}};
  Adagrad adagrad{{net.norm.weight}};
};

/// The file that a checkpoint of the run would be.
std::string checkpoint_bytes(VariedRun& run) {
  const Folder folder;
  save_checkpoint(folder.file, run);
  return folder.contents();
}

void give_gradient(const Parameter& weight, double gradient) {
  Tape tape;
  tape.backward(sum(weight * gradient));
}

struct SmallRun {
  void visit(Visitor& v) {
    v("net", net);
    v("other", other);
    v("adam", adam);
  }

  Linear net{2, 1};
  Linear other{2, 1};
  Adam adam{net};
};

}  // namespace

TEST_CASE("a varied run resumes from every step, in a new run or in one that has gone on") {
  seed(1);
  VariedRun unbroken;
  unbroken.learn_until(VariedRun::steps);
  const std::string want = checkpoint_bytes(unbroken);
  for (std::int64_t stop = 0; stop <= VariedRun::steps; ++stop) {
    seed(1);
    VariedRun first;
    first.learn_until(stop);
    const std::string saved = checkpoint_bytes(first);
    for (const std::int64_t own_steps : {0, 5, 10}) {
      INFO("stopped at ", stop, ", loaded at ", own_steps);
      seed(2);
      VariedRun resumed;
      resumed.learn_until(own_steps);
      load_checkpoint(Folder().holding(saved), resumed);
      CHECK((checkpoint_bytes(resumed) == saved));
      resumed.learn_until(VariedRun::steps);
      CHECK((checkpoint_bytes(resumed) == want));
    }
  }
}

TEST_CASE("a map that was taken before an optimizer made its state still saves and loads it all") {
  const std::string want = [] {
    seed(1);
    VariedRun unbroken{.sets_modes = false};
    unbroken.learn_until(VariedRun::steps);
    return checkpoint_bytes(unbroken);
  }();
  VariedRun resumed{.sets_modes = false};
  {
    const Folder folder;
    seed(1);
    VariedRun first{.sets_modes = false};
    const TensorMap early = state_of(first);
    first.learn_until(7);
    save_checkpoint(folder.file, early);
    load_checkpoint(folder.file, state_of(resumed));
  }
  resumed.learn_until(VariedRun::steps);
  CHECK((checkpoint_bytes(resumed) == want));
}

TEST_CASE("only a whole checkpoint changes gradients and frozen flags, and only an optimizer's") {
  const Folder folder;
  SmallRun saved;
  saved.net.weight.freeze();
  saved.other.weight.freeze();
  give_gradient(saved.net.bias, 2);
  give_gradient(saved.other.bias, 2);
  save_checkpoint(folder.file, saved);
  const std::string plain = folder.root / "plain";
  save(plain, saved);

  SmallRun run;
  for (Linear* layer : {&run.net, &run.other}) {
    give_gradient(layer->weight, 5);
    layer->bias.freeze();
  }
  const auto is_untouched = [](const Linear& layer) {
    return numbers(layer.weight.grad()) == Numbers{5, 5} && layer.bias.is_frozen() &&
           !layer.weight.is_frozen() && !layer.bias.has_grad();
  };
  load(plain, run);
  load(folder.file, run, {.skip = {"spool.*"}});
  load_checkpoint(folder.file, run.net, {.part = "net"});
  load_checkpoint(folder.file, run.adam, {.part = "adam"});
  CHECK(is_untouched(run.net));

  load_checkpoint(folder.file, run);
  CHECK(is_untouched(run.other));
  CHECK((run.net.weight.is_frozen() && !run.net.weight.has_grad() && !run.net.bias.is_frozen()));
  CHECK_VALUES(run.net.bias.grad(), {2});
}

TEST_CASE("a checkpoint with any byte changed is refused, and changes nothing") {
  const Folder folder;
  SmallRun saved;
  give_gradient(saved.net.bias, 2);
  save_checkpoint(folder.file, saved, {{"note", "text"}});
  const std::string whole = folder.contents();

  SmallRun run;
  give_gradient(run.net.weight, 5);
  const std::string other = folder.root / "other";
  const auto bytes_of_run = [&] {
    save_checkpoint(other, run);
    return (std::ostringstream() << std::ifstream(other).rdbuf()).str();
  };
  const std::string before = bytes_of_run();
  for (std::size_t n = 0; n < whole.size(); ++n) {
    std::string damaged = whole;
    damaged[n] = static_cast<char>(damaged[n] ^ (n % 2 == 0 ? 1 : 3));
    CAPTURE(n);
    CHECK_REFUSED(folder.file, load_checkpoint(folder.holding(damaged), run));
  }
  CHECK((bytes_of_run() == before));

  const std::int64_t place = TensorFile(folder.holding(whole)).entries().at("net.bias").offset;
  folder.holding(std::string(whole).replace(place, 4, 4, '\0'));
  CHECK_REFUSED("'net.bias' from " + folder.file + ": it is damaged",
                load_checkpoint(folder.file, run.net, {.part = "net"}));
  CHECK_REFUSED("it is damaged", TensorFile(folder.file).read("net.bias"));
  load_checkpoint(folder.file, run.other, {.part = "other"});
  CHECK_VALUES(run.other.bias, numbers(saved.other.bias));
}

TEST_CASE("a checkpoint may be edited") {
  const Folder folder;
  Linear net(1, 1);
  save_checkpoint(folder.file, net);
  const TensorFile file(folder.file);
  TensorMap tensors = file.read_all();
  tensors["bias"] = full({1}, 7);
  save(folder.file, tensors, file.metadata());
  load_checkpoint(folder.file, net);
  CHECK_VALUES(net.bias, {7});

  // As another program would leave it.
  std::string bytes = folder.contents();
  const std::string checksums = TensorFile(folder.file).metadata().at("spool.checksums") + '"';
  bytes.replace(bytes.find(checksums), checksums.size(),
                fmt::format("{:{}}", "none\"", checksums.size()));
  bytes.replace(TensorFile(folder.file).entries().at("bias").offset, 4, 4, '\0');
  load_checkpoint(folder.holding(bytes), net);
  CHECK_VALUES(net.bias, {0});
}

TEST_CASE("an optimizer makes state when a parameter is first trained, and keeps it") {
  const Parameter early(ones({3}));
  const Parameter late(ones({1000}));
  late.freeze();
  const std::int64_t before = Runtime::current().memory().in_use;
  Adam adam({early, late});
  Rmsprop rmsprop({early, late}, {.momentum = 0.5});
  Sgd sgd({early, late}, {.momentum = 0.5});
  CHECK_LT(Runtime::current().memory().in_use - before, 4 * late.count());

  late.unfreeze();
  auto step = replay([&] {
    give_gradient(late, 1);
    adam.step();
  });
  for (int n = 0; n < 4; ++n) step();
  late.freeze();
  adam.step();
  CHECK_VALUES(state_of(adam).at("1.step"), {4});
  CHECK_CLOSE(late, 1e-6, Numbers(1000, 0.996));

  Adagrad users_own({late});
  CHECK(state_of(users_own).contains("0.sum"));
}

TEST_CASE("an optimizer ends up with just the state that a file holds") {
  const Folder folder;
  const Parameter w(ones({1}));
  const auto stepped = [&](Optimizer& optimizer) {
    w.assign(ones({1}));
    give_gradient(w, 1);
    optimizer.step();
    return w.item();
  };
  Sgd plain({w}, {.lr = 0.25});
  Sgd heavy_ball({w}, {.lr = 0.25, .momentum = 0.5});
  stepped(heavy_ball);
  save(folder.file, heavy_ball);
  save(folder.root / "plain", plain);
  load(folder.file, plain);
  CHECK_EQ(stepped(plain), 1 - 0.25 * 1.5);
  load(folder.root / "plain", heavy_ball, {.skip = {"*momentum*"}});
  CHECK_EQ(stepped(heavy_ball), 1 - 0.25 * 1.5);
  load(folder.root / "plain", heavy_ball);
  CHECK_EQ(stepped(heavy_ball), 1 - 0.25);

  Adam adam({w});
  save(folder.file, adam);
  TensorMap partial = TensorFile(folder.file).read_all();
  partial.erase("0.exp_avg");
  save(folder.file, partial);
  CHECK_REFUSED("missing: 0.exp_avg", load(folder.file, adam));
}

TEST_CASE("a loop over several epochs gives what loops over one do, and follows a load") {
  const Folder folder;
  const auto make = [] { return Batches({arange(5)}, {.size = 2, .shuffle = true, .seed = 3}); };
  std::vector<Numbers> want;
  Batches by_epoch = make();
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const auto& [x] : by_epoch) want.push_back(numbers(x));
  }
  std::vector<Numbers> got;
  for (const auto& [x] : make().epochs(2)) got.push_back(numbers(x));
  CHECK(got == want);

  Batches batches = make();
  std::vector<std::int64_t> positions;
  for (const auto& [x] : batches.epochs(2)) {
    positions.push_back(batches.position());
    CHECK_VALUES(x, want[batches.position() - 1]);
    if (positions.size() == 3) save_checkpoint(folder.file, batches);
    if (positions.size() == 6) load_checkpoint(folder.file, batches);
  }
  CHECK(positions == std::vector<std::int64_t>{1, 2, 3, 4, 5, 6, 4, 5, 6});
  CHECK((batches.epochs(2).begin() == std::default_sentinel));
  CHECK((Batches({arange(0)}).epochs(2).begin() == std::default_sentinel));
  CHECK_REFUSED("at least 0", batches.epochs(-1).begin());
}

TEST_CASE("a half-precision parameter's waiting gradient keeps its sum in f32") {
  const Folder folder;
  const Parameter weight(ones({1}, {DType::bf16}));
  Sgd sgd({weight});
  const auto add = [&](double term) {
    Tape().backward({weight}, {full({1}, term, {DType::bf16})});
  };
  add(256);
  add(1);
  save_checkpoint(folder.file, sgd);
  weight.clear_grad();
  load_checkpoint(folder.file, sgd);
  add(1);
  CHECK_VALUES(weight.grad(), {258});
}
