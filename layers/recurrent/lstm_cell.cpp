// gates [..., 4 H] = (i, f, g, o), cell [..., H] -> hidden, next_cell [..., H]
//
//   c' = sigmoid(f) c + sigmoid(i) tanh(g);  h = sigmoid(o) tanh(c')

#include "spool/layers/authoring.h"
#include "spool/layers/recurrent.h"

namespace spool {
namespace {

struct Gates {
  Gates(Value i, Value f, Value g, Value o, Value cell)
      : input(sigmoid(i)),
        forget(sigmoid(f)),
        candidate(tanh(g)),
        output(sigmoid(o)),
        next_cell(forget * cell + input * candidate) {}

  Value input;
  Value forget;
  Value candidate;
  Value output;
  Value next_cell;
};

std::array<Tensor, 4> quarters(const Tensor& gates) {
  const std::int64_t size = gates.size(-1) / 4;
  const auto part = [&](int n) { return view::slice(gates, -1, n * size, size); };
  return {part(0), part(1), part(2), part(3)};
}

struct LstmCell {
  static constexpr LayerInfo info = {
      .name = "lstm_cell",
      .description =
          "One step of an LSTM after its linear maps. gates is [..., 4 H], in the order input, "
          "forget, candidate, output; cell and both results are [..., H].",
      .inputs = {"gates", "cell"},
      .outputs = {"hidden", "next_cell"},
  };

  void infer(Inference& c) const {
    c.expect_rank(1, 1, max_rank, "[..., H]");
    const Shape& cell = c.input(1).shape();
    c.expect_shape(0, cell.with(-1, 4 * cell[-1]));
    c.output(cell, c.floating_dtype());
    c.output(cell, c.floating_dtype());
  }

  void solve(Solving& c) const {
    Shape& cell = c.input(1, 1);
    c.same_but_axis(c.input(0), cell, -1);
    c.multiple(c.input(0)[-1], 4, cell[-1]);
    for (const int n : {0, 1}) c.same(cell, c.output(n, cell.rank()));
  }

  void keep(Keep& keep) const { keep.inputs(); }

  void forward(Forward& c) const {
    static const Formula step = [](Value i, Value f, Value g, Value o, Value cell) {
      const Gates gates(i, f, g, o, cell);
      return Values{gates.output * tanh(gates.next_cell), gates.next_cell};
    };
    const auto [i, f, g, o] = quarters(c.input(0));
    c.run(step, {i, f, g, o, c.input(1)}, {c.output(0), c.output(1)});
  }

  void backward(Backward& c) const {
    static const Formula gradient = [](Value dh, Value dnext, Value i, Value f, Value g, Value o,
                                       Value cell) {
      const Gates gates(i, f, g, o, cell);
      const auto slope = [](Value gate) { return gate - gate * gate; };
      const Value squashed = tanh(gates.next_cell);
      const Value dc = dnext + dh * gates.output * (1 - squashed * squashed);
      return Values{dc * gates.candidate * slope(gates.input), dc * cell * slope(gates.forget),
                    dc * gates.input * (1 - gates.candidate * gates.candidate),
                    dh * squashed * slope(gates.output), dc * gates.forget};
    };
    const auto [i, f, g, o] = quarters(c.input(0));
    const Destination dgates = c.input_grad(0);
    const auto [di, df, dg, d_o] = quarters(dgates.tensor());
    c.run(gradient, {c.output_grad(0), c.output_grad(1), i, f, g, o, c.input(1)},
          {dgates.with(di), dgates.with(df), dgates.with(dg), dgates.with(d_o), c.input_grad(1)});
  }
};

const Registration<LstmCell> lstm_cell_layer;

}  // namespace

LstmState lstm_cell(const Tensor& gates, const Tensor& cell) {
  std::vector<Tensor> state = call_all(LstmCell{}, {gates, cell});
  return {std::move(state[0]), std::move(state[1])};
}

}  // namespace spool
