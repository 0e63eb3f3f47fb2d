#include "checks.h"
#include "core/folder.h"

namespace {

/// A run with something of every kind that a checkpoint holds. data/checkpoint-1.safetensors was
/// saved from it, so it must stay as it is.
struct Lesson {
  explicit Lesson(std::int64_t rows = 10, std::int64_t outputs = 2)
      : model(3, outputs),
        batches({reshape(sin(arange(3 * rows)), {rows, 3}), arange(rows) < 4},
                {.size = 4, .shuffle = true}) {}

  void learn_until(std::int64_t last) {
    while (step < last) {
      for (const auto& [x, label] : batches) {
        Tape tape;
        tape.backward(cross_entropy(model(dropout(x, {.p = 0.25})), cast(label, DType::i64)));
        Optimizer& optimizer =
            step % 3 == 0 ? adam : (step % 3 == 1 ? static_cast<Optimizer&>(sgd) : rmsprop);
        optimizer.set_lr(schedule(step));
        optimizer.step();
        if (++step == last) break;
      }
    }
  }

  void visit(Visitor& v) {
    v("model", model);
    v("batches", batches);
    v("adam", adam);
    v("sgd", sgd);
    v("rmsprop", rmsprop);
    v("schedule", schedule);
    v("step", step);
  }

  Linear model;
  Batches<2> batches;
  Adam adam{model};
  Sgd sgd{model, {.momentum = 0.5}};
  Rmsprop rmsprop{model};
  OneCycle schedule{.peak_lr = 0.1, .steps = 12};
  std::int64_t step = 0;
};

std::map<std::string, Numbers> values_of(const TensorMap& tensors) {
  std::map<std::string, Numbers> values;
  for (const auto& [name, tensor] : tensors) values[name] = numbers(tensor);
  return values;
}

}  // namespace

TEST_CASE("a run goes on from a checkpoint at any step as if it had never stopped") {
  const Folder folder;
  seed(1);
  Lesson unbroken;
  unbroken.learn_until(12);
  for (std::int64_t stop = 0; stop < 8; ++stop) {
    seed(1);
    Lesson first;
    first.learn_until(stop);
    save_checkpoint(folder.file, first, {{"note", "a \"word\"\n"}});

    seed(2);
    Lesson second;
    second.schedule.peak_lr = 5;
    second.learn_until(1);
    for (Lesson* run : {&second, &first}) {
      CHECK(load_checkpoint(folder.file, *run) == Metadata{{"note", "a \"word\"\n"}});
      run->learn_until(12);
      CHECK(values_of(state_of(*run)) == values_of(state_of(unbroken)));
    }
  }
}

TEST_CASE("an optimizer's settings are loaded with its state") {
  const Folder folder;
  const auto trained = [&](const AdamOptions& options, bool loads) {
    const Parameter w(ones({2}));
    Adam adam({w}, options);
    loads ? static_cast<void>(load_checkpoint(folder.file, adam))
          : save_checkpoint(folder.file, adam);
    for (int n = 0; n < 3; ++n) {
      Tape tape;
      tape.backward(sum(pow(w, 4)));
      adam.step();
    }
    return numbers(w);
  };
  const Numbers want =
      trained({.lr = 0.2, .beta1 = 0.5, .beta2 = 0.6, .eps = 0.1, .weight_decay = 1}, false);
  CHECK(trained({}, true) == want);
}

TEST_CASE("a checkpoint that does not fit changes nothing, and says all that is wrong") {
  const Folder folder;
  Lesson saved(11, 3);
  saved.learn_until(2);
  TensorMap state = state_of(saved);
  state.erase("schedule.end");
  state["extra"] = ones({});
  save_checkpoint(folder.file, state);

  Lesson lesson;
  const auto before = values_of(state_of(lesson));
  const Numbers stream = numbers(Runtime::current().random().state());
  for (const char* words :
       {"missing: schedule.end", "unexpected: extra", "model.bias is f32[3], not f32[2]",
        "batches.rows is u8[11, 0], not u8[10, 0]"})
    CHECK_REFUSED(words, load_checkpoint(folder.file, lesson));
  CHECK(values_of(state_of(lesson)) == before);

  Linear alone(3, 3);
  const Numbers later = numbers(Runtime::current().random().state());
  CHECK(later != stream);
  load_checkpoint(folder.file, alone, {.part = "model"});
  CHECK_VALUES(alone.weight, numbers(saved.model.weight));
  CHECK_VALUES(Runtime::current().random().state(), later);
  CHECK_REFUSED("missing: net.bias", load_checkpoint(folder.file, alone, {.part = "net"}));
}

TEST_CASE("other files, later versions and the format's own names are refused") {
  const Folder folder;
  Linear model(1, 1);
  save(folder.file, model);
  CHECK_REFUSED("is not a checkpoint", load_checkpoint(folder.file, model));
  save(folder.file, model, {{"spool.checkpoint_version", "3"}});
  CHECK_REFUSED("of version 3", checkpoint_notes(folder.file));
  CHECK_REFUSED("'spool.x' cannot", save_checkpoint(folder.file, model, {{"spool.x", ""}}));
  CHECK_REFUSED("'spool.y' cannot", save_checkpoint(folder.file, {{"spool.y", ones({})}}));
}

TEST_CASE("a checkpoint of version 1 opens whole") {
  const std::string path = data_file("core/data/checkpoint-1.safetensors");
  seed(1);
  Lesson unbroken;
  unbroken.learn_until(12);

  seed(2);
  Lesson old;
  old.model.weight.freeze();
  {
    Tape tape;
    tape.backward(sum(old.model.bias));
  }
  CHECK(load_checkpoint(path, old) == Metadata{{"about", "five steps from seed 1"}});
  CHECK_EQ(old.step, 5);
  CHECK((old.model.weight.is_frozen() && !old.model.bias.has_grad()));
  old.model.weight.unfreeze();
  old.learn_until(12);
  const TensorMap want = state_of(unbroken);
  for (const auto& [name, tensor] : state_of(old))
    CHECK_CLOSE(tensor, 1e-4, numbers(want.at(name)));
}
