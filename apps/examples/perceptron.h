#pragma once

#include <spool/spool.h>

namespace example {

using namespace spool;

/// Linear layers of these widths, with an activation between them.
struct Perceptron {
  Perceptron(const std::vector<std::int64_t>& widths, Tensor (*between)(Tensor))
      : activation(between) {
    for (std::size_t n = 1; n < widths.size(); ++n) layers.emplace_back(widths[n - 1], widths[n]);
  }
  Tensor operator()(Tensor x) const {
    for (const Linear& layer : layers) x = layer(&layer == layers.data() ? x : activation(x));
    return x;
  }
  void visit(Visitor& v) { v("layers", layers); }

  std::vector<Linear> layers;
  Tensor (*activation)(Tensor);
};

}  // namespace example
