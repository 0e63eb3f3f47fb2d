// What a user of PyTorch or Eigen would write without looking it up.

#include <sstream>
#include <thread>

#include "checks.h"
#include "core/folder.h"

namespace own_operators {
// As a program may have written them before Spool had any.
int operator+=(Tensor& /*x*/, const Tensor& /*y*/) { return 1; }
int operator<<(std::ostream& /*stream*/, const Tensor& /*x*/) { return 2; }
int zeros(const Shape& /*shape*/, DType /*dtype*/) { return 3; }
}  // namespace own_operators

TEST_CASE("subscripts are Python's") {
  const Tensor x = reshape(arange(24), {2, 3, 4});
  CHECK_VALUES(x[1][-1][0], {20});
  CHECK_VALUES((x[{1, 2, 3}]), {23});
  CHECK_VALUES((x[{{}, {1, 3}, 0}]), {4, 8, 16, 20});
  CHECK_VALUES((x[{0, {-1, {}}, {{}, {}, 2}}]), {8, 10});
  CHECK_VALUES((x[{0, {{}, 1}, {0, 2}}]), {0, 1});
  CHECK_EQ((x[{{0, 1}}].shape()), Shape{1, 3, 4});
  CHECK_EQ((x[{Subscript::new_axis, Subscript::ellipsis, 1}].shape()), Shape{1, 2, 3});
  CHECK_VALUES(x[0][1][from_values({-1, 0})], {7, 4});
  CHECK_EQ((x[from_values({1, 0, 1}, {3, 1})].shape()), Shape{3, 1, 3, 4});
  CHECK_EQ(gradient_of([](const Tensor& y) { return y[{{}, 1}]; }, ones({2, 2})),
           Numbers{0, 1, 0, 1});
  CHECK_REFUSED("4 subscripts are too many", x[{0, 0, 0, 0}]);
  CHECK_REFUSED("only one ellipsis", x[{Subscript::ellipsis, Subscript::ellipsis}]);
  CHECK_REFUSED("-3 is out of range", x[from_values({-3})]);
  CHECK_REFUSED("masked_select", x[x > 0]);
}

TEST_CASE("+= and its relatives rebind, are recorded, and refuse a parameter") {
  const Tensor start = tensor_of({1, 2});
  const auto change = [](Tensor x) {
    x += 1;
    x *= x;
    x -= 1;
    return x /= 2;
  };
  CHECK_VALUES(change(start), {1.5, 4});
  CHECK_EQ(gradient_of(change, start), Numbers{2, 3});
  CHECK_VALUES(start, {1, 2});
  Parameter weight(start);
  CHECK_REFUSED("p.assign(p - y)", weight -= 1);
}

TEST_CASE("streams and format specifications") {
  const Parameter x(tensor_of({1, 2.5}));
  std::ostringstream stream;
  stream << x << ' ' << x.shape() << ' ' << x.dtype() << ' ' << Device();
  CHECK_EQ(stream.str(), "[1, 2.5] f32[2] [2] f32 cpu");
  CHECK_EQ(fmt::format("{:.3f} {:5.1f} {}", sum(x), x, x), "3.500 [  1.0,   2.5] [1, 2.5] f32[2]");
  CHECK_EQ(fmt::format("{0:02} {0:.1f}", arange(2)), "[00, 01] [0.0, 1.0]");
  CHECK_REFUSED("f32 cannot be printed with {:d}", fmt::format("{:d}", x));
}

TEST_CASE("a dtype alone, without changing what braces or a program's own overloads mean") {
  for (const Tensor& x :
       {zeros({2}, DType::f64), ones({2}, DType::f64), empty({2}, DType::f64),
        full({2}, 1, DType::f64), arange(2, DType::f64), normal({2}, {.dtype = DType::f64}),
        normal({2}, DType::f64), uniform({2}, {.dtype = DType::f64}), uniform({2}, DType::f64)})
    CHECK_EQ(x.dtype(), DType::f64);
  CHECK_EQ(zeros({2}, {}).dtype(), DType::f32);
  CHECK_EQ(arange(2, {}).dtype(), DType::f32);
  CHECK_EQ(normal({2}, {}).dtype(), DType::f32);
#ifndef __clang__  // which warns of braces around a number
  CHECK_GT(mean(normal({50}, {9})).item(), 8);
  CHECK_VALUES(uniform({1}, {1}), {1});
#endif

  using namespace own_operators;
  Parameter x(ones({1}));
  std::ostringstream stream;
  CHECK_EQ((x += x) + (stream << x) + zeros({2}, DType::f64), 6);
}

TEST_CASE("containers are visited, const models saved, and ties shown") {
  struct Parts {
    std::vector<Linear> tied = std::vector<Linear>(2, Linear(1, 1, {.bias = false}));
    std::array<Parameter, 1> array{Parameter(ones({1}))};
    Tensor plain[1] = {ones({1})};
    std::map<std::string, Tensor> named = {{"a", ones({1})}};
    std::map<int, double> numbered = {{7, 0.5}};
    std::unique_ptr<Embedding> owned = std::make_unique<Embedding>(1, 1);
    std::unique_ptr<Embedding> absent;
    void visit(Visitor& v) {
      v("tied", tied);
      v("array", array);
      v("plain", plain);
      v("named", named);
      v("numbered", numbered);
      v("owned", owned);
      v("absent", absent);
    }
  };
  const Parts parts;
  const Folder folder;
  save(folder.file, parts);
  std::string names;
  for (const auto& [name, entry] : TensorFile(folder.file).entries()) names += name + " ";
  CHECK_EQ(names, "array.0 named.a numbered.7 owned.weight plain.0 tied.0.weight tied.1.weight ");
  CHECK_NE(summary(parts).find("tied.1.weight  tied to tied.0.weight\n"), std::string::npos);
}

TEST_CASE("another model's file is refused in a few lines") {
  TensorMap theirs;
  TensorMap ours;
  for (int n = 10; n < 40; ++n)
    theirs[fmt::format("a{}", n)] = ours[fmt::format("b{}", n)] = ones({});
  const Folder folder;
  save(folder.file, theirs);
  CHECK_REFUSED("missing: b14\n  missing: 25 more\n  unexpected: a10", load(folder.file, ours));
}

TEST_CASE("threads with drawn seeds differ from each other, and not from run to run") {
  const auto draw = [] {
    Numbers drawn;
    std::thread([&drawn, own = draw_seed()] {
      seed(own);
      drawn = numbers(uniform({4}));
    }).join();
    return drawn;
  };
  seed(1);
  const Numbers first = draw();
  CHECK_NE(draw(), first);
  seed(1);
  CHECK_EQ(draw(), first);
}
