#include "checks.h"
#include "core/folder.h"

namespace {

struct SparseRun {
  Embedding table{7, 3, {.sparse = true}};
  AdamW adam{table, {.lr = 0.1}};

  void accumulate(const Tensor& indices) const {
    Tape tape;
    const Tensor first = table(slice(indices, {.end = 1}));
    tape.backward(sum(sin(table(indices)) * first));
  }
  void visit(Visitor& v) {
    v("table", table);
    v("adam", adam);
  }
};

SparseRun seeded_run() {
  seed(3);
  return {};
}

std::vector<Tensor> lookups() {
  return {from_values({5, 1, 5}), from_values({0, 0, 0}), from_values({6, 1, 2}),
          from_values({1, 5, 1})};
}

}  // namespace

TEST_CASE("a sparse gradient is the dense one, also when accumulated, tied or clipped") {
  const Embedding sparse(7, 3, {.sparse = true});
  Embedding dense(7, 3);
  copy_state(dense, sparse);
  for (const int tied_at : {-1, 0, 1}) {
    std::vector<Tensor> norms;
    for (const Embedding& table : {sparse, dense}) {
      table.weight.clear_grad();
      for (int n = 0; n < 2; ++n) {
        Tape tape;
        const Tensor loss = sum(sin(table(lookups()[3 * n])));
        tape.backward(n == tied_at ? loss + sum(table.weight * table.weight) : loss);
      }
      norms.push_back(clip_grad_norm({table.weight}, 0.5));
    }
    CHECK_CLOSE(norms[0], 1e-6, numbers(norms[1]));
    CHECK_CLOSE(sparse.weight.grad(), 1e-6, numbers(dense.weight.grad()));
  }
  CHECK(deep_copy(sparse).weight.is_sparse());
  CHECK_REFUSED("must be [count, width]", Parameter(ones({2})).make_sparse());
}

TEST_CASE("a sparse step moves the rows in use as a dense one would, and no others") {
  const auto check = []<class Kind>(std::type_identity<Kind>, const auto& options, DType dtype) {
    Embedding sparse(4, 2, {.dtype = dtype, .sparse = true});
    const Parameter row(select(detach(sparse.weight), 0, 2));
    const Numbers before = numbers(sparse.weight);
    Kind optimizer({sparse.weight, row}, options);
    for (int step = 0; step < 3; ++step) {
      Tape tape;
      tape.backward(sum(sin(sparse(from_values({2, 2})))) + 2 * sum(sin(row)));
      optimizer.step();
    }
    const Numbers after = numbers(row);
    CHECK_NE(after[0], before[4]);
    CHECK_VALUES(sparse.weight, {before[0], before[1], before[2], before[3], after[0], after[1],
                                 before[6], before[7]});
  };
  check(std::type_identity<Sgd>(), SgdOptions{0.1, 0.9, 0.1}, DType::f64);
  check(std::type_identity<Rmsprop>(), RmspropOptions{.weight_decay = 0.1}, DType::f32);
  check(std::type_identity<AdamW>(), AdamWOptions{.lr = 0.1}, DType::bf16);
}

TEST_CASE("sparse steps are the same replayed, made dense, and resumed with a waiting gradient") {
  const auto trained = [](const std::function<void(SparseRun&)>& train) {
    SparseRun run = seeded_run();
    train(run);
    return run.table.weight;
  };
  const auto eagerly = [&](const std::function<void(SparseRun&)>& before_step) {
    return trained([&](SparseRun& run) {
      for (int n = 0; n < 8; ++n) {
        run.accumulate(lookups()[n % 4]);
        before_step(run);
        run.adam.step();
      }
    });
  };
  const Numbers want = numbers(eagerly([](SparseRun&) {}));
  CHECK_VALUES(eagerly([](SparseRun& run) { run.table.weight.grad(); }), want);
  const Folder folder;
  CHECK_VALUES(eagerly([&](SparseRun& run) {
                 save_checkpoint(folder.file, run);
                 run.accumulate(lookups()[0]);
                 run.adam.step();
                 run.accumulate(lookups()[1]);
                 load_checkpoint(folder.file, run);
               }),
               want);

  for (const bool steps_inside : {true, false}) {
    const Tensor replayed = trained([&](SparseRun& run) {
      auto step = replay([&](const Tensor& indices) {
        run.accumulate(indices);
        if (steps_inside) run.adam.step();
      });
      for (int n = 0; n < 8; ++n) {
        step(lookups()[n % 4]);
        if (!steps_inside) run.adam.step();
        if (steps_inside && n == 4) CHECK_REFUSED("out of range", step(from_values({1, 7, 2})));
      }
      CHECK_EQ(step.statistics().plans, 1);
    });
    CHECK_CLOSE(replayed, 1e-5, want);
  }
}

TEST_CASE("a sparse step takes no memory like the table's") {
  const RuntimeScope on_host(Runtime::on(Device()));  // a GPU lists the terms of every position
  Embedding table(20000, 8, {.sparse = true});
  Adam adam(table);
  Runtime& runtime = Runtime::current();
  runtime.reset_peak_memory();
  const std::int64_t before = runtime.memory().in_use;
  Tape tape;
  tape.backward(sum(table(from_values({3, 19999}))));
  clip_grad_norm(table, 1);
  adam.step();
  CHECK_LT(runtime.memory().peak - before, 20000);
}
