#include "spool/layers/elementwise/term_pair.h"

namespace spool {
namespace {

constexpr LayerInfo comparison(std::string_view name, std::string_view description) {
  return {.name = name,
          .description = description,
          .inputs = {Port("lhs").constant(), Port("rhs").constant()}};
}

struct Equal : Elementwise<Equal, ResultType::boolean> {
  static constexpr LayerInfo info = comparison("eq", "lhs == rhs, as bool.");
  static Value value(Value a, Value b) { return a == b; }
};

struct NotEqual : Elementwise<NotEqual, ResultType::boolean> {
  static constexpr LayerInfo info = comparison("ne", "lhs != rhs, as bool.");
  static Value value(Value a, Value b) { return a != b; }
};

struct Less : Elementwise<Less, ResultType::boolean> {
  static constexpr LayerInfo info = comparison("lt", "lhs < rhs, as bool.");
  static Value value(Value a, Value b) { return a < b; }
};

struct LessEqual : Elementwise<LessEqual, ResultType::boolean> {
  static constexpr LayerInfo info = comparison("le", "lhs <= rhs, as bool.");
  static Value value(Value a, Value b) { return a <= b; }
};

struct Greater : Elementwise<Greater, ResultType::boolean> {
  static constexpr LayerInfo info = comparison("gt", "lhs > rhs, as bool.");
  static Value value(Value a, Value b) { return a > b; }
};

struct GreaterEqual : Elementwise<GreaterEqual, ResultType::boolean> {
  static constexpr LayerInfo info = comparison("ge", "lhs >= rhs, as bool.");
  static Value value(Value a, Value b) { return a >= b; }
};

struct Where : Elementwise<Where, ResultType::promoted> {
  static constexpr LayerInfo info = {
      .name = "where",
      .description = "lhs where the condition is true, and rhs elsewhere.",
      .inputs = {Port("condition").constant(), Port("lhs").in_place(), Port("rhs").in_place()},
  };
  void infer(Inference& c) const {
    c.expect_dtype(0, DType::boolean);
    Elementwise::infer(c);
  }
  static Value value(Value condition, Value a, Value b) { return select(condition, a, b); }
  static Values gradient(Value dy, Value /*y*/, Value condition, Value /*a*/, Value /*b*/) {
    return {0, select(condition, dy, 0), select(condition, 0, dy)};
  }
};

constexpr auto rounded = detail::TermPair::Beside::same_dtype;

template <Layer L>
Tensor compare(const Term& a, const Term& b) {
  const detail::TermPair terms(a, b, rounded);
  return call(L{}, {terms.first(), terms.second()});
}

const Registration<Equal, NotEqual, Less, LessEqual, Greater, GreaterEqual, Where> comparisons;

}  // namespace

Tensor operator==(const Term& a, const Term& b) { return compare<Equal>(a, b); }
Tensor operator!=(const Term& a, const Term& b) { return compare<NotEqual>(a, b); }
Tensor operator<(const Term& a, const Term& b) { return compare<Less>(a, b); }
Tensor operator<=(const Term& a, const Term& b) { return compare<LessEqual>(a, b); }
Tensor operator>(const Term& a, const Term& b) { return compare<Greater>(a, b); }
Tensor operator>=(const Term& a, const Term& b) { return compare<GreaterEqual>(a, b); }

Tensor where(const Tensor& condition, const Term& if_true, const Term& if_false) {
  const detail::TermPair terms(if_true, if_false, rounded, &condition);
  return call(Where{}, {condition, terms.first(), terms.second()});
}

}  // namespace spool
