// The suite "tensorboard" leaves runs, which tests/interop/test_tensorboard.py gives to
// TensorBoard's reader.

#include <spool/core/debug/charts.h>
#include <spool/core/debug/progress_bar.h>

#include <thread>

#include "checks.h"
#include "core/folder.h"

namespace {

TEST_CASE("each writer has an event file of its own" * doctest::test_suite("tensorboard")) {
  const Folder folder;
  const std::filesystem::path root = output_folder(folder);
  const TensorBoardWriter kinds(root / "kinds");
  kinds.add_scalar("loss/train", 0.25, 3);
  kinds.add_scalar("loss/train", full({1}, inf), std::int64_t{1} << 40);
  kinds.add_scalar("größe \xff", 1, 0);
  kinds.add_histogram("spread", concat({arange(91, f64), from_values({nan_value, inf})}), 1);
  kinds.add_histogram("flat", ones({2, 2}, {DType::bf16}), 1);
  kinds.add_histogram("empty", zeros({0}), 1);
  kinds.add_image("colour", reshape(arange(18, {DType::u8}), {3, 2, 3}), 2);
  kinds.add_image("grey", from_values({-1.0, 0.2, 7.0, nan_value}, {1, 4}), 2);
  kinds.add_image("clear", ones({4, 1, 1}), 2);
  CHECK_REFUSED("1, 3 or 4 channels, not [5, 5, 3]", kinds.add_image("no", ones({5, 5, 3}), 0));
  CHECK_REFUSED("1 element", kinds.add_scalar("no", ones({2}), 0));

  const auto run = [&](int first, int end, double value, const TensorBoardOptions& options) {
    const TensorBoardWriter writer(root / "resumed", options);
    for (int step = first; step < end; ++step) writer.add_scalar("x", value, step);
  };
  run(0, 8, 1, {});
  run(4, 6, 2, {.resume_from = 4});
  run(6, 7, 3, {});
  CHECK_EQ(std::ranges::distance(std::filesystem::directory_iterator(root / "resumed")), 3);

  const TensorBoardWriter shared(root / "threads");
  const auto count = [&](const char* name) {
    for (int step = 0; step < 200; ++step) shared.add_scalar(name, step, step);
  };
  std::thread other(count, "a");
  count("b");
  other.join();

  CHECK_REFUSED("cannot make the folder", TensorBoardWriter(folder.holding("") + "/run"));
}

TEST_CASE("a chart takes any words and any numbers") {
  const std::string picture =
      draw_charts({{"<b> & \x01\xff", "x", {{5, 1}, {-5, 1 + 1e-15}, {0, inf}}},
                   {"wide", "x", {{0, -9e306}, {1, 9e306}, {2, 1.7e308}}},
                   {"narrow", "x", {{0, 0}, {0, 5e-324}}},
                   {"empty", "x"}});
  CHECK_NE(picture.find(">&#60;b&#62; &#38;  \uFFFD<"), std::string::npos);
  CHECK_NE(picture.find(">-6<"), std::string::npos);
  for (const char* word : {"nan", "inf"}) CHECK_EQ(picture.find(word), std::string::npos);
  const std::string flat = draw_charts({{"a\uFFFF", "x", {{0, 3e-4}, {100, 3e-4}}}});
  CHECK_NE(flat.find(">a\uFFFD<"), std::string::npos);
  CHECK_NE(flat.find(">0.0003<"), std::string::npos);
  const Folder folder;
  save_svg(folder.file, picture);
  CHECK(folder.contents() == picture);

  CHECK_REFUSED("no heat map", draw_heat_maps({}, ""));
  CHECK_REFUSED("'b' is [3, 2]", draw_heat_maps({{"a", ones({2, 2})}, {"b", ones({3, 2})}}, ""));
  CHECK_REFUSED("cannot go from 0 to -1", ProgressBar(-1));
}

}  // namespace
