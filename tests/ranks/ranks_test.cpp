// Every rank runs each of these. What one process would compute, each computes for itself.

#include <spool/core/parallel/placement.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "checks.h"

namespace {

const Ranks& ranks() {
  static const Ranks all;
  return all;
}

bool is_alone() { return ranks().count() == 1; }

/// A runtime on this rank's device, with the same seed on all.
struct OnRank {
  Runtime runtime{ranks().runtime_options({.device = tested_device(), .seed = 5})};
  RuntimeScope scope{runtime};
};

/// Each rank's.
Numbers gathered(double own) {
  return numbers(
      ranks().sum(where(arange(ranks().count()) == ranks().rank(), full({}, own, f64), 0)));
}

bool all_differ(const Numbers& values) {
  return std::set(values.begin(), values.end()).size() == values.size();
}

Numbers values_of(const TensorMap& state) {
  Numbers all;
  for (const auto& [name, tensor] : state) {
    for (const double value : numbers(tensor)) all.push_back(value);
  }
  return all;
}

template <Module M>
void check_identical_on_all(M& module) {
  M roots = deep_copy(module);
  ranks().broadcast(roots);
  CHECK_EQ(difference(values_of(state_of(module)), values_of(state_of(roots)), 0), "");
}

template <Module M>
void check_matches(M& shared, M& single, double tolerance) {
  CHECK_EQ(difference(values_of(state_of(shared)), values_of(state_of(single)), tolerance), "");
  check_identical_on_all(shared);
}

struct Net {
  explicit Net(DType dtype = DType::f32)
      : first(5, 9, {.dtype = dtype}),
        middle(9, 9, {.dtype = dtype}),
        last(9, 3, {.dtype = dtype}) {}
  Tensor operator()(const Tensor& x) const {
    return last(tanh(middle(tanh(middle(tanh(first(x)))))));
  }
  void visit(Visitor& v) {
    v("first", first);
    v("middle", middle);
    v("last", last);
  }
  Linear first, middle, last;
};

Tensor loss_of(const Net& net, const Tensor& x, const Tensor& label) {
  return cross_entropy(net(x), label);
}

constexpr std::array modes = {ReplayMode::off, ReplayMode::on};
const DataParallelOptions small_buckets = {.bucket_bytes = 200};

/// A file that all ranks name alike.
struct SharedFile {
  ~SharedFile() {
    ranks().barrier();
    if (ranks().is_root()) std::filesystem::remove(path);
  }
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("spool-ranks-{}", gathered(getpid())[0]);
};

}  // namespace

TEST_CASE_FIXTURE(OnRank, "sums and means over the ranks") {
  const double n = ranks().count();
  const Tensor own = transpose(tensor_of({1, 2, 3, 4}, {2, 2}) * (ranks().rank() + 1));
  const double total = n * (n + 1) / 2;
  CHECK_VALUES(ranks().sum(own), {total, 3 * total, 2 * total, 4 * total});
  CHECK_VALUES(ranks().mean(cast(own, DType::i32)),
               {total / n, 3 * total / n, 2 * total / n, 4 * total / n});
  CHECK_EQ(ranks().sum(cast(own, DType::bf16)).dtype(), DType::bf16);
  CHECK_VALUES(ranks().sum(own > 0), {n, n, n, n});
  CHECK_EQ(ranks().sum(zeros({0, 3})).shape(), Shape{0, 3});
  const std::int64_t large = (std::int64_t{1} << 60) + 1;
  CHECK_EQ(ranks().sum(full({}, large, {DType::i64})).item<std::int64_t>(),
           large * ranks().count());

  auto replayed = replay([](const Tensor& x) { return ranks().sum(x * 2) + 1; });
  for (int step = 0; step < 3; ++step) CHECK_VALUES(replayed(full({}, step)), {2 * step * n + 1});
}

TEST_CASE_FIXTURE(OnRank, "each row is in one rank's part of its batch") {
  const Tensor rows = arange(23);
  for (const bool shuffle : {false, true}) {
    seed(0);
    Batches whole({rows}, {.size = 7, .shuffle = shuffle});
    seed(ranks().rank());
    Batches shared({rows}, {.size = 7, .shuffle = shuffle, .ranks = &ranks()});
    REQUIRE_EQ(shared.size(), 4);
    for (int step = 0; step < 8; ++step) {
      const auto counts = [&](const Tensor& batch) {
        return sum(unsqueeze(batch, 1) == rows, {.axis = 0});
      };
      CHECK_VALUES(ranks().sum(counts(shared[step][0])), numbers(counts(whole[step][0])));
      const Numbers sizes = gathered(static_cast<double>(shared[step][0].count()));
      CHECK_LE(sizes.front() - sizes.back(), 1);
    }
  }
  if (is_alone()) return;
  CHECK_REFUSED("rank 0 has 23 rows in 1 batches of 32, and rank 1 has 24 rows",
                Batches({arange(23 + ranks().rank())}, {.ranks = &ranks()}));
}

TEST_CASE_FIXTURE(OnRank, "ranks start from rank 0's model, and draw numbers of their own") {
  struct Model {
    Linear layer{3, 2};
    Tensor table = random_integers({4}, 0, 1000);
    std::int64_t number = ranks().rank();
    void visit(Visitor& v) {
      v("layer", layer);
      v("table", table);
      v("number", number);
    }
  };
  Model roots;
  roots.number = 0;
  const double next = uniform({}).item();
  seed(ranks().is_root() || ranks().count() == 2 ? 5 : 6);
  Model model;
  if (ranks().rank() == 1) model.layer.bias.assign(ones({}));
  const DataParallel parallel(ranks(), model);
  check_matches(model, roots, 0);
  const Numbers drawn = gathered(uniform({}).item());
  CHECK_EQ(drawn[0], next);
  CHECK(all_differ(drawn));
}

TEST_CASE_FIXTURE(OnRank, "a checkpoint brings back the gradients that wait on each rank") {
  struct Run {
    std::vector<Linear> experts{{3, 1}, {3, 1}, {3, 1}};
    Adam adam{{experts[0].weight, experts[1].weight, experts[2].weight}, {.lr = 0.1}};
    DataParallel parallel{ranks(), adam.parameters()};
    std::int64_t step = 0;

    // Ranks use different experts, so they differ in which parameters have a gradient at all.
    void learn_until(std::int64_t last) {
      for (; step < last; ++step) {
        Tape tape;
        const Tensor loss = mean(tanh(experts[(step + ranks().rank()) % 3](normal({2, 3}))));
        if (step % 3 != 2) {
          tape.backward(loss);
        } else {
          parallel.backward(tape, loss, 2);
          adam.step();
        }
      }
    }
    void visit(Visitor& v) {
      v("experts", experts);
      v("adam", adam);
      v("step", step);
    }
  };
  const SharedFile file;
  for (std::int64_t stop = 0; stop < 5; ++stop) {
    Run run;
    run.learn_until(stop);
    save_checkpoint(ranks(), file.path, run);
    run.learn_until(7);
    const Numbers want = values_of(state_of(run));
    load_checkpoint(ranks(), file.path, run);
    run.learn_until(7);
    CHECK_EQ(difference(values_of(state_of(run)), want, 0), "");
  }
}

TEST_CASE_FIXTURE(OnRank, "models that differ are refused on every rank") {
  if (is_alone()) return;
  const bool is_odd = ranks().rank() == ranks().count() - 1;
  Linear wider(3, is_odd ? 4 : 2);
  CHECK_REFUSED(fmt::format("rank 0 has 'bias' of f32[2], and rank {} has 'bias' of f32[4]",
                            ranks().count() - 1),
                DataParallel(ranks(), wider));
  Linear without_bias(3, 2, {.bias = !is_odd});
  CHECK_REFUSED("rank 0 has 'bias'", DataParallel(ranks(), without_bias));
  Linear finer(3, 2, {.dtype = is_odd ? DType::f64 : DType::f32});
  CHECK_REFUSED("has 'bias' of f64[2]", DataParallel(ranks(), finer));
  Linear frozen(3, 2);
  if (is_odd) frozen.weight.freeze();
  CHECK_REFUSED("has the frozen parameter 'weight'", DataParallel(ranks(), frozen));
}

// The last batch has 2 rows, so with 3 ranks one has none.
TEST_CASE_FIXTURE(OnRank, "ranks learn what one process does from the same batches") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    if (dtype == DType::f64 && !tested_device().is_host()) continue;
    for (const ReplayMode mode : modes) {
      seed(1);
      const Tensor inputs = normal({24, 5}, 0, 1, {dtype});
      const Tensor labels = random_integers({24}, 0, 3);
      Net single(dtype);
      Net net = deep_copy(single);
      AdamW adam(net, {.lr = 0.01}), singles_adam(single, {.lr = 0.01});
      Batches whole({inputs, labels}, {.size = 11, .shuffle = true, .seed = 2});
      Batches shared({inputs, labels}, {.size = 11, .shuffle = true, .seed = 2, .ranks = &ranks()});
      const DataParallel parallel(ranks(), net, small_buckets);
      auto learn = replay(
          [&](const Tensor& x, const Tensor& label) {
            Tape tape;
            Tensor loss = parallel.backward(tape, loss_of(net, x, label), x.size(0));
            clip_grad_norm(adam, 0.2);
            adam.step();
            return loss;
          },
          {.mode = mode});

      const double tolerance = dtype == DType::f64 ? 1e-12 : 1e-5;
      for (int step = 0; step < 9; ++step) {
        if (step == 3) single.middle.weight.freeze(), net.middle.weight.freeze();
        if (step == 7) single.middle.weight.unfreeze(), net.middle.weight.unfreeze();
        const Tensor mean = learn(shared[step][0], shared[step][1]);
        Tape tape;
        const Tensor loss = loss_of(single, whole[step][0], whole[step][1]);
        tape.backward(loss);
        clip_grad_norm(singles_adam, 0.2);
        singles_adam.step();
        CHECK_CLOSE(mean, tolerance, numbers(loss));
      }
      check_matches(net, single, tolerance);
    }
  }
}

TEST_CASE_FIXTURE(OnRank, "several tapes accumulate, with one exchange or with one each") {
  const Tensor x = normal({2, 7, 5});
  const Tensor label = random_integers({2, 7}, 0, 3);
  Net single;
  Net net = deep_copy(single);
  for (int part = 0; part < 2; ++part) {
    Tape tape;
    tape.backward(loss_of(single, select(x, 0, part), select(label, 0, part)));
  }
  const DataParallel parallel(ranks(), net, small_buckets);
  for (const ReplayMode mode : modes) {
    const auto adder = [&](bool exchanges) {
      return replay(
          [&, exchanges](const Tensor& rows, const Tensor& labels) {
            Tape tape;
            const Tensor loss = recompute([&](const Tensor& some) { return net(some); }, rows);
            exchanges ? void(parallel.backward(tape, cross_entropy(loss, labels),
                                               full({1}, rows.size(0))))
                      : tape.backward(cross_entropy(loss, labels));
          },
          {.mode = mode});
    };
    for (const bool first_exchanges : {false, true}) {
      for (int part = 0; part < 2; ++part) {
        adder(first_exchanges || part == 1)(ranks().shard(select(x, 0, part)),
                                            ranks().shard(select(label, 0, part)));
      }
      CHECK_CLOSE(net.first.weight.grad(), 1e-5, numbers(single.first.weight.grad()));
      CHECK_CLOSE(net.middle.bias.grad(), 1e-5, numbers(single.middle.bias.grad()));
      for (const auto& [name, parameter] : Parameters(net)) parameter.clear_grad();
    }
  }
}

TEST_CASE_FIXTURE(OnRank, "tapes of unequal sizes accumulate to the mean over all their rows") {
  const Tensor x = normal({11, 5});
  const Tensor label = random_integers({11}, 0, 3);
  Net single;
  Net net = deep_copy(single);
  {
    Tape tape;
    tape.backward(loss_of(single, x, label));
  }
  const DataParallel parallel(ranks(), net);
  const Tensor first = ranks().shard(arange(8)), second = ranks().shard(arange(3) + 8);
  const std::int64_t rows = first.count() + second.count();
  const auto share_of = [&](const Tensor& some) {
    return loss_of(net, index_select(x, 0, some), index_select(label, 0, some)) * some.count() /
           rows;
  };
  {
    Tape tape;
    tape.backward(share_of(first));
  }
  Tape tape;
  parallel.backward(tape, share_of(second), rows);
  CHECK_CLOSE(net.first.weight.grad(), 1e-5, numbers(single.first.weight.grad()));
}

// Weight decay and Adam's count of steps would show an update from a gradient of zeros.
TEST_CASE_FIXTURE(OnRank, "parameters that only some ranks use, or none") {
  struct Experts {
    std::vector<Linear> all = {{2, 2}, {2, 2}, {2, 2}, {2, 2}, {2, 2}};
    Tensor loss(int rank, int step) const {
      return sum(tanh(all[(rank + step) % 4](full({1, 2}, rank + 1))));
    }
    void visit(Visitor& v) { v("all", all); }
  };
  for (const ReplayMode mode : modes) {
    for (const bool steps_within : {true, false}) {
      seed(2);
      Experts single;
      Experts experts = deep_copy(single);
      const AdamWOptions options = {.lr = 0.1, .weight_decay = 0.5};
      AdamW adam(experts, options), singles_adam(single, options);
      const DataParallel parallel(ranks(), experts);
      auto update = replay([&] { adam.step(); }, {.mode = mode});
      for (int step = 0; step < 5; ++step) {
        replay(
            [&] {
              Tape tape;
              parallel.backward(tape, experts.loss(ranks().rank(), step), 1);
              clip_grad_norm(adam, 0.5);
              if (steps_within) adam.step();
            },
            {.mode = mode})();
        if (mode == ReplayMode::off && tested_device().is_host())
          CHECK_FALSE(experts.all[4].bias.has_grad());
        if (!steps_within) step % 2 == 0 ? adam.step() : update();
        for (int rank = 0; rank < ranks().count(); ++rank) {
          Tape tape;
          tape.backward(single.loss(rank, step) / ranks().count());
        }
        clip_grad_norm(singles_adam, 0.5);
        singles_adam.step();
      }
      check_matches(experts, single, 1e-5);
      CHECK_EQ(difference(values_of(state_of(adam)), values_of(state_of(singles_adam)), 1e-5), "");
    }
  }
}

TEST_CASE_FIXTURE(OnRank, "weights, mixed dtypes and layouts, and a rank with nothing to do") {
  const Parameter coarse(ones({2}, {DType::bf16}));
  const Parameter fine(transpose(ones({2, 2}, f64)));
  const DataParallel parallel(ranks(), {coarse, fine});
  const auto backward = [&](double weight) {
    coarse.clear_grad();
    fine.clear_grad();
    Tape tape;
    const Tensor factors = tensor_of({1, 2, 3, 4}, {2, 2}, DType::f64) * (ranks().rank() + 1);
    const Tensor loss = sum(cast(coarse, DType::f64) * fine * factors);
    return parallel.backward(tape, weight == 0 ? full({}, nan_value, f64) : loss, weight);
  };
  CHECK_CLOSE(backward(ranks().is_root() ? 3 : 0), 1e-15, {10});
  CHECK_CLOSE(fine.grad(), 1e-15, {1, 2, 3, 4});
  CHECK_VALUES(coarse.grad(), {4, 6});
  CHECK_EQ(coarse.grad().dtype(), DType::bf16);
  CHECK_REFUSED("weights must have a positive sum, not 0", backward(0));
  CHECK_REFUSED("a weight must be at least 0, not -1", backward(-1));
}

TEST_CASE_FIXTURE(OnRank, "what only a rank of weight 0 has used stays as it is") {
  const Parameter common(ones({})), idle(ones({}));
  Sgd sgd({common, idle}, {.lr = 1, .weight_decay = 0.5});
  const DataParallel parallel(ranks(), {common, idle});
  {
    Tape tape;
    parallel.backward(tape, (ranks().is_root() ? common : idle) * 2, ranks().is_root() ? 1 : 0);
  }
  sgd.step();
  CHECK_VALUES(common, {-1.5});
  CHECK_VALUES(idle, {1});
}

TEST_CASE_FIXTURE(OnRank, "the first bucket leaves before the backward pass is over") {
  if (is_alone()) return;
  Net net;
  const DataParallel parallel(ranks(), net, small_buckets);
  auto gradients = replay([&](const Tensor& x) {
    Tape tape;
    parallel.backward(tape, sum(net(x)), 1);
  });
  gradients(ones({4, 5}));
  const std::string plan = gradients.describe_last_plan();
  CHECK_LT(plan.find("start averaging bucket 0"), plan.rfind("matmul"));
  REQUIRE_NE(plan.find("finish sums"), std::string::npos);
  CHECK_LT(plan.rfind("matmul"), plan.find("finish sums"));
}

TEST_CASE_FIXTURE(OnRank, "a checkpoint brings back what each rank had") {
  struct Run {
    Linear first{3, 4};
    BatchNorm norm{4};
    Adam adam{first, {.lr = 0.1}};
    DataParallel parallel{ranks(), first};

    // Ranks draw different amounts, so their streams do not stand at one position.
    void learn() {
      Tape tape;
      const Tensor x = normal({4 + 4 * ranks().rank(), 3});
      parallel.backward(tape, mean(dropout(tanh(norm(first(x)) + first(x)))), x.size(0));
      adam.step();
    }
    void visit(Visitor& v) {
      v("first", first);
      v("norm", norm);
      v("adam", adam);
    }
  };
  const SharedFile file;
  Run unbroken;
  unbroken.learn();
  save_checkpoint(ranks(), file.path, unbroken, {{"rank", std::to_string(ranks().rank())}});
  const Numbers saved = values_of(state_of(unbroken));
  unbroken.learn();

  seed(99);
  Run resumed;
  CHECK_EQ(load_checkpoint(ranks(), file.path, resumed), Metadata{{"rank", "0"}});
  resumed.learn();
  CHECK_EQ(difference(values_of(state_of(resumed)), values_of(state_of(unbroken)), 0), "");
  CHECK_FALSE(TensorFile(file.path).contains("spool.ranks.1.first.weight"));

  // One process takes it up as rank 0's, and several take up what that saves.
  load_checkpoint(file.path, resumed);
  if (ranks().is_root()) CHECK_EQ(difference(values_of(state_of(resumed)), saved, 0), "");
  ranks().barrier();
  if (ranks().is_root()) save_checkpoint(file.path, resumed);
  const double next = uniform({}).item();
  load_checkpoint(ranks(), file.path, unbroken);
  CHECK_EQ(difference(values_of(state_of(unbroken)), values_of(state_of(resumed)), 0), "");
  const Numbers drawn = gathered(uniform({}).item());
  CHECK_EQ(drawn[0], next);
  CHECK(all_differ(drawn));
}

TEST_CASE_FIXTURE(OnRank, "a checkpoint brings back the gradients that wait on each rank") {
  struct Run {
    std::vector<Linear> experts{{3, 1}, {3, 1}, {3, 1}};
    Adam adam{{experts[0].weight, experts[1].weight, experts[2].weight}, {.lr = 0.1}};
    DataParallel parallel{ranks(), adam.parameters()};
    std::int64_t step = 0;

    // Ranks use different experts, so they differ in which parameters have a gradient at all.
    void learn_until(std::int64_t last) {
      for (; step < last; ++step) {
        Tape tape;
        const Tensor loss = mean(tanh(experts[(step + ranks().rank()) % 3](normal({2, 3}))));
        if (step % 3 != 2) {
          tape.backward(loss);
        } else {
          parallel.backward(tape, loss, 2);
          adam.step();
        }
      }
    }
    void visit(Visitor& v) {
      v("experts", experts);
      v("adam", adam);
      v("step", step);
    }
  };
  const SharedFile file;
  for (std::int64_t stop = 0; stop < 5; ++stop) {
    Run run;
    run.learn_until(stop);
    save_checkpoint(ranks(), file.path, run);
    run.learn_until(7);
    const Numbers want = values_of(state_of(run));
    load_checkpoint(ranks(), file.path, run);
    run.learn_until(7);
    CHECK_EQ(difference(values_of(state_of(run)), want, 0), "");
  }
}

TEST_CASE_FIXTURE(OnRank, "a broadcast reaches plans, and leaves all ranks at one batch") {
  const Parameter weight(ones({}));
  Sgd sgd({weight}, {.lr = 1, .weight_decay = ranks().is_root() ? 0.5 : 0});
  auto decay = replay([&] {
    Tape tape;
    tape.backward(weight * 0);
    sgd.step();
  });
  for (int n = 0; n < 2; ++n) decay();
  weight.assign(ones({}));
  ranks().broadcast(sgd);
  decay();
  CHECK_VALUES(weight, {0.5});

  Batches batches({arange(9)}, {.size = 3, .ranks = &ranks()});
  *batches.begin();
  ranks().broadcast(batches);
  *batches.begin();
  const auto position = static_cast<double>(batches.position());
  CHECK_EQ(gathered(position), Numbers(ranks().count(), position));
}

TEST_CASE_FIXTURE(OnRank, "all ranks hear of a mistake, and can go on") {
  Linear net(2, 2);
  CHECK_REFUSED("/dev/null/run", save_checkpoint(ranks(), "/dev/null/run", net));
  ranks().check_same("lr 1");
  if (is_alone()) return;
  CHECK_REFUSED("rank 0 has lr 0, and rank 1 has lr 1",
                ranks().check_same(fmt::format("size 2\nlr {}", ranks().rank())));
  CHECK_REFUSED("joins its job once", Ranks());
  CHECK_REFUSED("a rank cannot be at a barrier within replay", replay([] { ranks().barrier(); })());
}

TEST_CASE("cores and devices are shared out") {
  const auto threads = [](const std::vector<detail::Seat>& seats) {
    return detail::share_cores(seats).back().threads;
  };
  const std::vector<int> six = {0, 1, 2, 3, 4, 5};
  CHECK_EQ(threads({{0, six, 6}, {0, six, 6}, {0, six, 6}}), 2);
  CHECK_EQ(threads({{0, {0, 1}, 2}, {0, {0, 1}, 2}, {0, {0, 1}, 2}}), 1);
  CHECK_EQ(threads({{0, {0, 1, 2}, 3}, {0, {3, 4, 5}, 3}}), 3);
  CHECK_EQ(threads({{0, six, 4}, {1, six, 6}}), 4);
  CHECK_EQ(threads({{0, six, 4, 4}, {0, six, 4, 4}, {1, six, 4, 4}}), 2);
  CHECK_EQ(detail::share_cores({{0, six, 6}, {1, six, 6}, {0, six, 6}})[2].local_rank, 1);

  CHECK_EQ(ranks().local_rank(), ranks().rank());
  CHECK_EQ(ranks().runtime_options({.device = "cuda"}).device.index(), ranks().rank());
  CHECK(ranks().runtime_options({}).device.is_host());
}
