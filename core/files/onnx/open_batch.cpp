#include "spool/core/files/onnx/open_batch.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "spool/core/files/onnx/comparing.h"

namespace spool::detail::onnx {
namespace {

/// One number of the graph, at each size.
using Samples = std::array<double, 4>;
/// From the constant term up.
using Polynomial = std::array<double, 3>;

// By Newton's divided differences, which are exact for whole coefficients.
std::optional<Polynomial> fit(const BatchSizes& sizes, const Samples& y) {
  Samples x{};
  std::ranges::copy(sizes, x.begin());
  const double noise = 1e-13 * (std::abs(y[0]) + std::abs(y[3]));
  const auto cleaned = [&](double term) { return std::abs(term) < noise ? 0 : term; };
  const double slope = (y[1] - y[0]) / (x[1] - x[0]);
  const double c = cleaned(((y[2] - y[1]) / (x[2] - x[1]) - slope) / (x[2] - x[0]));
  const double b = cleaned(slope - c * (x[0] + x[1]));
  const double a = cleaned(y[0] - (b + c * x[0]) * x[0]);
  if (!(std::abs(a + (b + c * x[3]) * x[3] - y[3]) <= noise)) return std::nullopt;
  return Polynomial{a, b, c};
}

Samples reciprocals(const Samples& y) { return {1 / y[0], 1 / y[1], 1 / y[2], 1 / y[3]}; }

/// What each figure should be for a batch of `size`: nothing if it follows no rule.
std::vector<std::optional<double>> predict(std::span<const Trace> traces, const BatchSizes& sizes,
                                           std::vector<Figure> Trace::* list, double size) {
  const auto at_size = [&](const Polynomial& p) { return p[0] + (p[1] + p[2] * size) * size; };
  std::vector<std::optional<double>> all((traces[0].*list).size());
  if (std::ranges::any_of(traces, [&](const Trace& t) { return (t.*list).size() != all.size(); }))
    return {};
  for (std::size_t place = 0; place < all.size(); ++place) {
    Samples y{};
    for (std::size_t n = 0; n < y.size(); ++n) y[n] = (traces[n].*list)[place].value;
    if (std::ranges::count(y, y[0]) == std::ssize(y)) {
      all[place] = y[0];
    } else if (const auto polynomial = fit(sizes, y)) {
      all[place] = at_size(*polynomial);
    } else if (const auto reciprocal = fit(sizes, reciprocals(y))) {
      all[place] = 1 / at_size(*reciprocal);
    }
  }
  return all;
}

bool is_as_predicted(double value, std::optional<double> predicted) {
  return !predicted || value == *predicted ||
         (std::isfinite(value) &&
          std::abs(value - *predicted) <= 1e-9 * std::max(std::abs(value), 1e-3));
}

class Merger {
 public:
  Merger(std::span<const Trace> traces, const BatchSizes& sizes) : traces_(traces), sizes_(sizes) {}

  Graph merge() {
    const Graph& first = traces_[0].graph;
    result_.input_count = first.input_count;
    std::vector<Id> renamed;
    for (Id x = 0; x < std::ssize(first.nodes); ++x) {
      Node node = first.nodes[x];
      result_.layer = node.layer;
      check_alike(x);
      for (Id& input : node.inputs) input = renamed[input];
      for (int axis = 0; axis < node.shape.rank(); ++axis) node.shape[axis] = size_of(x, axis);
      renamed.push_back(node.numbers.empty() ? result_.add(std::move(node)) : add_numbers(x));
    }
    for (const Trace& other : traces_) {
      if (other.graph.outputs != first.outputs) refuse("the results differ");
    }
    for (const Id output : first.outputs) result_.outputs.push_back(renamed[output]);
    return std::move(result_);
  }

 private:
  [[noreturn]] void refuse(std::string_view cause) const {
    fail("{}{}{} with the size of the batch", result_.layer, result_.layer.empty() ? "" : ": ",
         cause);
  }

  void check_alike(Id x) const {
    const Node& a = traces_[0].graph.nodes[x];
    for (const Trace& other : traces_) {
      if (x >= std::ssize(other.graph.nodes) || !is_same_operator(a, other.graph.nodes[x]))
        refuse("the operations change");
      if (!have_equal_values(a, other.graph.nodes[x]))
        refuse(fmt::format("the constant {} changes", a.shape));
    }
  }

  std::int64_t size_of(Id x, int axis) const {
    BatchSizes seen{};
    for (std::size_t n = 0; n < seen.size(); ++n) seen[n] = traces_[n].graph.shape(x)[axis];
    if (seen == sizes_) return batch_size;
    return std::ranges::count(seen, seen[0]) == std::ssize(seen) ? seen[0] : unknown;
  }

  Id batch() {
    if (batch_ >= 0) return batch_;
    Id input = 0;
    while (result_.shape(input).rank() == 0) ++input;
    const Id shape = result_.add({"Shape", {input}, {}, {result_.shape(input).rank()}, DType::i64});
    return batch_ = result_.apply("Gather", {shape, result_.number(0, DType::i64)}, {});
  }

  /// Of the numbers that are not the same at all sizes.
  std::vector<std::size_t> changing_places(Id x) const {
    const std::vector<Scalar>& numbers = traces_[0].graph.nodes[x].numbers;
    std::vector<std::size_t> places;
    for (std::size_t n = 0; n < numbers.size(); ++n) {
      const auto differs = [&](const Trace& other) {
        return !are_equal(numbers[n], other.graph.nodes[x].numbers[n]);
      };
      if (std::ranges::any_of(traces_, differs)) places.push_back(n);
    }
    return places;
  }

  Id add_numbers(Id x) {
    const std::vector<Node>& nodes = traces_[0].graph.nodes;
    Node node = nodes[x];
    const std::vector<std::size_t> places = changing_places(x);
    if (places.empty()) return result_.add(node);
    // `Reshape` works one size out by itself, and runtimes make more of a shape that is constant.
    const Node& user = nodes[x + 1];
    if (user.op == "Reshape" && user.inputs[1] == x && places.size() == 1 &&
        user.shape.count() > 0) {
      node.numbers[places[0]] = -1;
      return result_.add(node);
    }

    const DType dtype = node.dtype;
    if (is_floating(dtype)) node.dtype = DType::f64;
    std::array terms = {node, node, node};
    for (const int power : {1, 2}) std::ranges::fill(terms.at(power).numbers, 0);
    bool is_reciprocal = false;
    for (const std::size_t place : places) {
      Samples y{};
      for (std::size_t n = 0; n < y.size(); ++n)
        y[n] = traces_[n].graph.nodes[x].numbers[place].real();
      std::optional<Polynomial> polynomial = fit(sizes_, y);
      is_reciprocal = !polynomial && is_floating(dtype);
      if (is_reciprocal) polynomial = fit(sizes_, reciprocals(y));
      const auto is_whole = [](double term) { return term == std::floor(term); };
      if (!polynomial || (!is_floating(dtype) && !std::ranges::all_of(*polynomial, is_whole)))
        refuse("a number or a size changes by no rule that Spool knows");
      for (const int power : {0, 1, 2}) terms.at(power).numbers[place] = polynomial->at(power);
    }

    const Id size = result_.cast(batch(), node.dtype);
    Id sum = result_.add(terms[1]);
    if (std::ranges::any_of(terms[2].numbers, &Scalar::real))
      sum = result_.map("Add", {sum, result_.map("Mul", {result_.add(terms[2]), size})});
    sum = result_.map("Add", {result_.map("Mul", {sum, size}), result_.add(terms[0])});
    return result_.cast(is_reciprocal ? result_.map("Reciprocal", {sum}) : sum, dtype);
  }

  std::span<const Trace> traces_;
  BatchSizes sizes_;
  Graph result_;
  Id batch_ = -1;
};

}  // namespace

Graph with_open_batch(std::span<const Trace> traces, const BatchSizes& sizes) {
  return Merger(traces, sizes).merge();
}

void check_same_rules(std::span<const Trace> traces, const BatchSizes& sizes, const Trace& other,
                      std::int64_t size) {
  for (const auto list : {&Trace::sizes, &Trace::numbers}) {
    const auto predicted = predict(traces, sizes, list, static_cast<double>(size));
    if (predicted.empty()) continue;
    // Some sizes of a batch save a layer work, such as clearing what it then writes all of. So the
    // longer list of numbers may have some that the other lacks.
    const std::vector<Figure>& seen = other.*list;
    std::ptrdiff_t spare = list == &Trace::sizes ? 0 : std::ssize(predicted) - std::ssize(seen);
    std::size_t own = 0;
    for (std::size_t next = 0; own < seen.size() && next < predicted.size();) {
      if (is_as_predicted(seen[own].value, predicted[next])) {
        ++own, ++next;
      } else if (spare != 0) {
        ++(spare > 0 ? next : own);
        spare += spare > 0 ? -1 : 1;
      } else {
        fail("for a batch of {}, {} has the {} {} where the rule of the other batches gives {}",
             size, seen[own].layer.empty() ? "the function" : seen[own].layer,
             list == &Trace::sizes ? "size" : "number", seen[own].value,
             predicted[next].value_or(0));
      }
    }
    if (list == &Trace::sizes && seen.size() != predicted.size())
      fail("for a batch of {}, a tensor has another number of axes", size);
  }
}

}  // namespace spool::detail::onnx
