// A physics-informed network (Raissi, Perdikaris and Karniadakis 2019) for Burgers' equation,
//
//   u_t + u u_x = nu u_xx  for x in [-1, 1] and t in [0, 1];  u(x, 0) = -sin(pi x);  u(+-1, t) = 0
//
// It never sees the solution: its loss is how far its own derivatives are from the equation.

#include <spool/core/debug/charts.h>
#include <spool/core/debug/progress_bar.h>

#include <cmath>
#include <numbers>

#include "examples/perceptron.h"
#include "support/command_line.h"

namespace example {
namespace {

using std::numbers::pi;
constexpr double viscosity = 0.01 / pi;

struct Options {
  std::int64_t points = 4096;
  std::int64_t adam_steps = 3000;
  std::int64_t lbfgs_steps = 5000;
  std::string out = "pinn.svg";
};

/// u at points [N, 2] of (x, t). Its form meets the initial and the boundary conditions exactly.
Tensor solution(const Perceptron& net, const Tensor& points) {
  const Tensor x = select(points, 1, 0);
  const Tensor t = select(points, 1, 1);
  return t * (1 - x * x) * squeeze(net(points), 1) - sin(pi * x);
}

/// u_t + u u_x - nu u_xx at each point.
Tensor residual(const Perceptron& net, const Tensor& points) {
  // Each u depends on its own point alone, so the gradient of their sum has every point's slopes.
  const auto with_slopes = [&](const Tensor& at) {
    return vjp([&](const Tensor& p) { return solution(net, p); }, at, ones({at.size(0)}));
  };
  const Tensor along_x = broadcast_to(from_values({1.0F, 0.0F}), points.shape());
  const auto [first, second] = jvp(with_slopes, points, along_x);
  const auto& [u, slopes] = first;
  return select(slopes, 1, 1) + u * select(slopes, 1, 0) - viscosity * select(second.second, 1, 0);
}

/// The Cole-Hopf solution: a mean of -sin(pi y) over the places y that the fluid may have come
/// from.
Tensor exact_solution(const Tensor& points) {
  const Tensor spread = (arange(401, {DType::f64}) - 200) / 10;
  const auto at_point = [&](const Tensor& point) {
    const Tensor y = select(point, 0, 0) - sqrt(4 * viscosity * select(point, 0, 1)) * spread;
    return sum(softmax(-cos(pi * y) / (2 * pi * viscosity) - spread * spread) * -sin(pi * y));
  };
  return cast(vmap(at_point)(cast(points, DType::f64)), DType::f32);
}

/// Half are spread evenly, and half gather around x = 0, where a shock forms.
Tensor draw_points(std::int64_t count) {
  const Tensor x =
      concat({uniform({count - count / 2}, -1, 1), pow(uniform({count / 2}, -1, 1), 5)});
  return stack({x, uniform({count})}, 1);
}

void train(const Options& options) {
  Perceptron net({2, 32, 32, 32, 1}, tanh);
  const Tensor points = draw_points(options.points);
  auto evaluate = replay([&] {
    Tape tape;
    const Tensor miss = residual(net, points);
    Tensor loss = mean(miss * miss);
    tape.backward(loss);
    return loss;
  });

  const Shape grid = {101, 256};  // t, x
  const Tensor everywhere = reshape(stack({broadcast_to(arange(256) / 127.5 - 1, grid),
                                           broadcast_to(unsqueeze(arange(101) / 100, 1), grid)},
                                          2),
                                    {unknown, 2});
  const Tensor truth = exact_solution(everywhere);
  const auto error = [&] { return (norm(solution(net, everywhere) - truth) / norm(truth)).item(); };
  {
    ProgressBar progress(options.adam_steps + options.lbfgs_steps);
    Adam adam(net, {.lr = 5e-3});
    for (std::int64_t step = 0; step < options.adam_steps; ++step) {
      const double loss = evaluate().item();
      adam.step();
      progress.advance(1, fmt::format("Adam, loss {:.2e}", loss));
    }
    progress.print(fmt::format("after Adam: relative L2 error {:.5f}", error()));

    constexpr int at_a_time = 50;
    Lbfgs lbfgs(net, {.max_iterations = at_a_time, .history_size = 50, .tolerance_change = 0});
    for (std::int64_t step = 0; step < options.lbfgs_steps; step += at_a_time)
      progress.advance(at_a_time, fmt::format("L-BFGS, loss {:.2e}", lbfgs.step(evaluate)));
    progress.print(fmt::format("after L-BFGS: relative L2 error {:.5f}", error()));
  }

  const Tensor u = reshape(solution(net, everywhere), grid);
  save_svg(options.out,
           draw_heat_maps({{"the network's u, from -1 to 1, with x downward", (u + 1) / 2},
                           {"its error, up to 0.05", abs(u - reshape(truth, grid)) / 0.05}},
                          "t"));
  fmt::print("wrote {}\n", options.out);
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  example::Options options;
  return app::run_example("pinn", argc, argv, [&](CLI::App& program) {
    app::add_number(program, "--points", options.points, "Where the equation is imposed", 1,
                    1 << 20);
    app::add_number(program, "--adam-steps", options.adam_steps, "The first steps", 0, 1 << 30);
    app::add_number(program, "--lbfgs-steps", options.lbfgs_steps, "The steps after those", 0,
                    1 << 30);
    app::add_out_file(program, options.out, "The picture");
    return [&] { example::train(options); };
  });
}
