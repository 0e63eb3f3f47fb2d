#include "spool/core/files/onnx/operators.h"

namespace spool::detail::onnx {
namespace {

Shape pair_of(Size2d size) { return {size.height, size.width}; }

std::vector<Attribute> attributes_of(const KernelWindow& window) {
  const auto [down, across] = window.padding;
  return {{"kernel_shape", pair_of(window.kernel)},
          {"strides", pair_of(window.stride)},
          {"dilations", pair_of(window.dilation)},
          {"pads", Shape{down, across, down, across}}};
}

/// Each method gives the first output of one kind of operation, as `Backend` describes it.
struct Operators {
  Graph& graph;
  Inputs inputs;
  const std::function<Id(const Tensor&)>& read;
  Shape result;
  DType real;

  bool has(std::size_t n) const { return inputs[n].tensor()->defined(); }
  Id in(std::size_t n) const { return read(*inputs[n].tensor()); }
  Id in(std::size_t n, DType dtype) const {
    const Id x = in(n);
    return graph.expand(graph.cast(graph.unexpanded(x), dtype), graph.shape(x));
  }
  /// A vector, as a value of `rank` axes that lies along one of them.
  Id along(Id vector, int axis, int rank) const {
    return graph.reshape(vector, Shape::filled(rank, 1).with(axis, graph.shape(vector)[0]));
  }

  // `MatMul` broadcasts the leading axes by itself.
  Id operator()(operation::Product /*product*/) const {
    std::array factors = {in(0, real), in(1, real)};
    Shape batch;
    for (Id& factor : factors) {
      const Shape whole = graph.shape(factor);
      const Id small = graph.unexpanded(factor);
      factor = graph.expand(small, broadcast_shapes(graph.shape(small), {whole[-2], whole[-1]}));
      batch = broadcast_shapes(batch, graph.shape(factor).before(-2));
    }
    batch.push_back(result[-2]);
    batch.push_back(result[-1]);
    return graph.apply("MatMul", factors, batch);
  }

  Id scaled(Id x, int axis) const {
    if (!has(2)) return x;
    return graph.map("Mul", {graph.cast(x, real), along(in(2, real), axis, result.rank())});
  }
  Id operator()(operation::Gather gather) const {
    const int axis = resolve_axis(gather.axis, result);
    return scaled(graph.apply("Gather", {in(0), in(1)}, result, {{"axis", axis}}), axis);
  }
  Id operator()(operation::ScatterAdd scatter) const {
    const int axis = resolve_axis(scatter.axis, result);
    const Id terms = scaled(in(0, real), axis);
    const Id index = graph.expand(along(in(1), axis, result.rank()), graph.shape(terms));
    return graph.apply("ScatterElements",
                       {graph.expand(graph.number(0, real), result), index, terms}, result,
                       {{"axis", axis}, {"reduction", "add"}});
  }

  // `DFT` takes [rows, length, real and imaginary part]. In f32, ONNX Runtime's loses several
  // digits for a length that is not a power of two.
  Id operator()(operation::Fft /*fft*/) const {
    const std::int64_t rows = result.before(-2).count();
    const Id signal = graph.reshape(in(0, DType::f64), {rows, inputs[0].tensor()->size(-1), 1});
    const Id spectrum = graph.apply("DFT", {signal}, {rows, result[-1], 2}, {{"onesided", 1}});
    return graph.reshape(graph.transpose(spectrum, {0, 2, 1}), result);
  }
  // Each frequency whose mirror image is left out counts twice.
  Id operator()(operation::InverseFft /*fft*/) const {
    const std::int64_t rows = result.before(-1).count();
    const std::int64_t length = result[-1];
    const std::int64_t count = length / 2 + 1;
    const Id two = graph.number(2, DType::i64);
    const Id has_mirror = graph.cast(graph.map("Mod", {graph.map("Mul", {graph.range(count), two}),
                                                       graph.number(length, DType::i64)}),
                                     DType::boolean);
    const Id half = graph.reshape(in(0, DType::f64), {rows, 2, count});
    const Id doubled = graph.map("Where", {has_mirror, graph.map("Add", {half, half}), half});
    const Id spectrum = graph.apply(
        "Pad", {graph.transpose(doubled, {0, 2, 1}), graph.list({0, 0, 0, 0, length - count, 0})},
        {rows, length, 2});
    const Id signal = graph.apply("DFT", {spectrum}, {rows, length, 2}, {{"inverse", 1}});
    return graph.reshape(
        graph.apply("Gather", {signal, graph.number(0, DType::i64)}, {rows, length}, {{"axis", 2}}),
        result);
  }

  // One `Gather` picks each window's rows, and another its columns.
  Id operator()(const operation::Unfold& unfold) const {
    const auto& [kernel, stride, padding, dilation] = unfold.window;
    Id x = in(0);
    Shape shape = graph.shape(x);
    if (padding != 0) {
      for (const int axis : {0, 1}) shape[2 + axis] += 2 * padding[axis];
      const Shape pads = {0, 0, padding.height, padding.width, 0, 0, padding.height, padding.width};
      x = graph.apply(
          "Pad", {x, graph.list(pads), graph.number(inputs[1].number(), graph.dtype(x))}, shape);
    }
    const auto steps = [&](std::int64_t count, std::int64_t step) {
      return graph.map("Mul", {graph.range(count), graph.number(step, DType::i64)});
    };
    for (const int axis : {1, 0}) {
      const Id taps = graph.map("Add", {along(steps(result[2 + axis], stride[axis]), 0, 2),
                                        steps(kernel[axis], dilation[axis])});
      shape = shape.with(2 + axis, kernel[axis]).inserted(2 + axis, result[2 + axis]);
      x = graph.apply("Gather", {x, taps}, shape, {{"axis", 2 + axis}});
    }
    return graph.transpose(x, {0, 1, 2, 4, 3, 5});
  }

  Id operator()(const operation::Convolve& convolve) const {
    std::vector<Attribute> attributes = attributes_of(convolve.options.window);
    attributes.emplace_back("group", convolve.options.groups);
    std::vector<Id> operands = {in(0, real), in(1, real)};
    if (has(2)) operands.push_back(in(2, real));
    return graph.apply("Conv", operands, result, attributes);
  }
  Id operator()(const operation::ConvolveInputGrad& convolve) const {
    const KernelWindow& window = convolve.options.window;
    const Id dy = in(0, real);
    Shape unreached;  // the last rows and columns of the image, which no window covers
    for (const int axis : {0, 1}) {
      unreached.push_back(result[2 + axis] + 2 * window.padding[axis] - 1 -
                          (graph.shape(dy)[2 + axis] - 1) * window.stride[axis] -
                          (window.kernel[axis] - 1) * window.dilation[axis]);
    }
    std::vector<Attribute> attributes = attributes_of(window);
    attributes.emplace_back("group", convolve.options.groups);
    attributes.emplace_back("output_padding", unreached);
    return graph.apply("ConvTranspose", {dy, in(1, real)}, result, attributes);
  }

  Id operator()(const operation::MaxPool& pool) const {
    return graph.apply("MaxPool", {in(0)}, result, attributes_of(pool.window));
  }

  // `TopK` keeps equal elements in their order. The node's value is its second output.
  Id operator()(operation::Argsort sort) const {
    const Id x = in(0);
    const Id keys = graph.dtype(x) == DType::boolean ? graph.cast(x, DType::i64) : x;
    return graph.add({"TopK",
                      {keys, graph.list({result[-1]})},
                      {{"largest", sort.order == SortOrder::descending ? 1 : 0}},
                      result,
                      DType::i64});
  }
};

}  // namespace

bool has_operator(const Operation& operation) {
  return std::holds_alternative<operation::Map>(operation) ||
         std::visit([]<class Kind>(const Kind&) { return std::is_invocable_v<Operators, Kind>; },
                    operation);
}

std::vector<Id> add_operation(Graph& graph, const Operation& operation, Inputs inputs,
                              Outputs outputs, const std::function<Id(const Tensor&)>& read) {
  if (const auto* map = std::get_if<operation::Map>(&operation))
    return add_formula(graph, *map, inputs, outputs, read);
  const Operators operators{graph, inputs, read, outputs[0].tensor().shape(),
                            real_dtype_of(inputs, outputs)};
  const auto add = [&]<class Kind>(const Kind& settings) -> Id {
    if constexpr (std::is_invocable_v<Operators, Kind>) return operators(settings);
    return -1;
  };
  return {std::visit(add, operation)};
}

}  // namespace spool::detail::onnx
