// It is only compiled. Each line that ends in "warns: WORDS" must get a warning with those words,
// and no other line may get any.

#include <spool/spool.h>

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <variant>

using namespace spool;

void mistakes(const Tensor& x, const Tensor& y, const Parameter& p, int a, int b) {
  slice(x, {.end = 2}) = y;  // warns: assign
  select(x, 0, 3) = y * 2;   // warns: assign
  p.grad() = y;              // warns: assign
  p.grad() = {};             // warns: assign

  sum(x, {0, 1});        // warns: .axis = {0, 1}
  sum(x, {a, b});        // warns: .axis = {0, 1}
  mean(x, {1, 0});       // warns: .axis = {0, 1}
  max(x, {-1, 1});       // warns: .axis = {0, 1}
  min(x, {0, 1});        // warns: .axis = {0, 1}
  argmax(x, {0, 1});     // warns: .axis = {0, 1}
  argmin(x, {0, 1});     // warns: .axis = {0, 1}
  logsumexp(x, {0, 1});  // warns: .axis = {0, 1}
  norm(x, {0, 1});       // warns: .axis = {0, 1}
  var(x, {0, 1});        // warns: .axis = {0, 1}
  var(x, {0, 1, 2});     // warns: .axis = {0, 1}
}

void ordinary_reductions(const Tensor& x) {
  sum(x, {});
  sum(x, {1});
  sum(x, {1, true});
  sum(x, {{0, 1}});
  sum(x, {{0, 1}, true});
  sum(x, {.axis = {0, 1}});
  sum(x, {.axis = 0, .keepdims = true});
  var(x, {0, true, 0});
  var(x, {.axis = 0, .correction = 0});

  ReduceOptions options = {.keepdims = std::vector<bool>(1)[0]};
  bool& flag = options.keepdims;
  options.keepdims = !flag && options.keepdims == false;
  const auto [axis, keepdims] = options;
  fmt::print("{} {}", keepdims, keepdims ? 1 : 0);
  using Reduction = Tensor (*)(const Tensor&, const ReduceOptions&);
  for (const auto reduce : std::vector<Reduction>{argmax, norm}) reduce(x, {axis, keepdims});
}

void ordinary_handles(Tensor x, Tensor y, Parameter p, const Parameter& q) {
  x = y;
  x = y * 2;
  x = {};
  x = y = p;
  p = q;
  p = Parameter(x);
  std::swap(x, y);
  y = std::exchange(x, y);
  std::tie(x, y) = std::pair(y, x);
  std::tie(x, std::ignore) = std::tuple(y, 1);

  std::vector<Tensor> tensors = {x, y};
  tensors[0] = x;
  tensors.insert(tensors.begin(), y);
  tensors.erase(tensors.begin());
  std::sort(tensors.begin(), tensors.end(), [](auto& l, auto& r) { return l.rank() < r.rank(); });
  std::ranges::sort(tensors, {}, &Tensor::count);
  std::ranges::fill(tensors, x);

  std::tuple<Tensor, int> tuple;
  tuple = {x, 1};
  std::optional<Tensor> optional;
  optional = x;
  *optional = y;
  std::variant<int, Tensor> variant;
  variant = x;
  std::map<int, Tensor> map;
  map[0] = x;
  Sorted sorted;
  sorted = sort(x);
}

static_assert(std::is_nothrow_move_constructible_v<Tensor> &&
              std::is_nothrow_move_assignable_v<Tensor> && std::semiregular<Tensor>);
