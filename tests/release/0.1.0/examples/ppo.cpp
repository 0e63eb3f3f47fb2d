// Proximal policy optimization (Schulman and others 2017) on a simulated cart and pole. Actors on
// threads of their own read one set of weights, which the learner changes only between rounds.

#include <spool/spool.h>

#include <future>
#include <list>

#include "examples/cart_pole.h"
#include "support/command_line.h"
#include "support/stopwatch.h"

namespace example {
namespace {

using namespace spool;

constexpr std::int64_t horizon = 512;  // steps that an actor takes in a round
constexpr float discount = 0.99F;

struct Options {
  int actors = 4;
  int rounds = 300;
  bool continuous = false;
};

struct Mlp {
  Mlp(std::int64_t outputs, double gain) : layers{{4, 64}, {64, 64}, {64, outputs}} {
    for (const Linear& layer : layers) {
      layer.weight.assign(orthogonal(layer.weight.shape(), &layer == &layers.back() ? gain : 1));
      layer.bias.assign(zeros({}));
    }
  }
  Tensor operator()(const Tensor& x) const {
    return layers[2](tanh(layers[1](tanh(layers[0](x)))));
  }
  void visit(Visitor& v) { v("layers", layers); }

  std::vector<Linear> layers;
};

/// An action [B, 1] is a push to the left (0) or right (1), or else an effort from a normal.
struct Agent {
  explicit Agent(bool continuous) : policy(continuous ? 1 : 2, 0.01) {
    if (continuous) log_deviation = Parameter(full({}, -0.5));
  }

  Tensor act(const Tensor& states) const {
    if (log_deviation.defined())
      return policy(states) + exp(log_deviation) * normal({states.size(0), 1});
    return unsqueeze(categorical(policy(states)), 1);
  }
  float effort_of(float action) const { return log_deviation.defined() ? action : 2 * action - 1; }

  /// Up to a constant.
  Tensor log_chance(const Tensor& states, const Tensor& actions) const {
    if (log_deviation.defined())
      return -0.5 * pow((actions - policy(states)) / exp(log_deviation), 2) - log_deviation;
    return gather(log_softmax(policy(states)), 1, cast(actions, DType::i64));
  }

  void visit(Visitor& v) {
    v("policy", policy);
    v("value", value);
    v("log_deviation", log_deviation);
  }

  Mlp policy;
  Mlp value{1, 1};
  Parameter log_deviation;
};

struct Rollout {
  Tensor states, actions, advantages, returns;  // on the host, with a row for each step
  std::vector<float> episodes;                  // the lengths of those that ended
};

class Actor {
 public:
  Actor(const Agent& agent, std::uint64_t seed)
      : agent_(agent),
        runtime_({.device = Runtime::current().device(), .seed = seed, .threads = 1}),
        act_([&agent](const Tensor& states) { return agent.act(states); }) {}

  Rollout play() {
    const RuntimeScope scope(runtime_);
    Rollout rollout;
    std::vector<CartPole> before;
    std::vector<CartPole> after;
    std::vector<float> actions;
    while (std::ssize(actions) < horizon) {
      if (cart_.steps == 0) uniform({4}, -0.05, 0.05).copy_to(std::span(cart_.state));
      before.push_back(cart_);
      const app::Stopwatch stopwatch;
      const Tensor seen = borrow(std::span(cart_.state), {1, 4});  // the simulator's own memory
      actions.push_back(act_(seen.to(runtime_.device())).item<float>());
      latencies.push_back(stopwatch.seconds());
      cart_.push(agent_.effort_of(actions.back()));
      after.push_back(cart_);
      if (cart_.is_over())
        rollout.episodes.push_back(static_cast<float>(std::exchange(cart_, {}).steps));
    }

    // Generalized advantage estimation, with rewards scaled so that a value is at most 1.
    const Tensor states = states_of(before);
    const Tensor values = agent_.value(states);
    const std::vector<float> now = values.to_vector<float>();
    const std::vector<float> next = agent_.value(states_of(after)).to_vector<float>();
    std::vector<float> gains(horizon + 1);
    for (std::int64_t t = horizon - 1; t >= 0; --t) {
      gains[t] = (1 - discount) + (after[t].has_fallen() ? 0 : discount * next[t]) - now[t] +
                 (after[t].is_over() ? 0 : 0.95F * discount * gains[t + 1]);
    }
    const Tensor advantages = from_values(std::span(gains).first(horizon), {horizon, 1});
    return {states.to("cpu"), from_values(actions, {horizon, 1}).to("cpu"), advantages.to("cpu"),
            (advantages + values).to("cpu"), rollout.episodes};
  }

  std::vector<double> latencies;  ///< of each action, in seconds

 private:
  static Tensor states_of(const std::vector<CartPole>& carts) {
    std::vector<float> all;
    for (const CartPole& cart : carts) all.insert(all.end(), cart.state.begin(), cart.state.end());
    return from_values(all, {std::ssize(carts), 4});
  }

  const Agent& agent_;
  Runtime runtime_;
  Replay<Tensor(const Tensor&)> act_;
  CartPole cart_;
};

using Minibatch = std::array<Tensor, 5>;

void improve(const Agent& agent, Adam& adam, const Minibatch& batch) {
  const auto& [state, action, log_chance_then, advantage, target] = batch;
  Tape tape;
  const Tensor ratio = exp(agent.log_chance(state, action) - log_chance_then);
  const Tensor gain = minimum(ratio * advantage, clamp(ratio, {0.8, 1.2}) * advantage);
  tape.backward(huber_loss(agent.value(state), target) - mean(gain));
  clip_grad_norm(adam.parameters(), 0.5);
  adam.step();
}

/// Returns the mean square error that the values had.
double learn(const Agent& agent, Replay<void(const Minibatch&)>& step,
             const std::vector<Rollout>& rollouts) {
  const auto joined = [&](Tensor Rollout::* part) {
    std::vector<Tensor> parts;
    parts.reserve(rollouts.size());
    for (const Rollout& rollout : rollouts) parts.push_back(rollout.*part);
    return concat(parts).to(Runtime::current().device());
  };
  const Tensor states = joined(&Rollout::states);
  const Tensor actions = joined(&Rollout::actions);
  const Tensor gains = joined(&Rollout::advantages);
  const Tensor returns = joined(&Rollout::returns);
  const double error = mse_loss(agent.value(states), returns).item();

  Batches batches({states, actions, agent.log_chance(states, actions),
                   (gains - mean(gains)) / sqrt(var(gains) + 1e-12), returns},
                  {.size = 128, .shuffle = true});
  for (int epoch = 0; epoch < 6; ++epoch) {
    for (const Minibatch& batch : batches) step(batch);
  }
  return error;
}

void train(const Options& options) {
  Agent agent(options.continuous);
  Adam adam(agent, {.lr = 1e-3});
  auto step = replay([&](const Minibatch& batch) { improve(agent, adam, batch); });
  std::list<Actor> actors;
  while (std::ssize(actors) < options.actors)
    actors.emplace_back(agent, random_integers({}, 0, 1 << 30).item<int>());

  std::vector<float> episodes;
  bool is_solved = false;
  for (int round = 1; round <= options.rounds && !is_solved; ++round) {
    std::vector<std::future<Rollout>> playing;
    for (Actor& actor : actors)
      playing.push_back(std::async(std::launch::async, [&] { return actor.play(); }));
    std::vector<Rollout> rollouts;
    for (std::future<Rollout>& future : playing) {
      const Rollout& rollout = rollouts.emplace_back(future.get());
      episodes.insert(episodes.end(), rollout.episodes.begin(), rollout.episodes.end());
    }
    const double error = learn(agent, step, rollouts);

    const Tensor recent = slice(from_values(episodes), {.start = -100});
    is_solved = recent.count() == 100 && mean(recent).item() >= 475;
    if (!is_solved && round % 5 != 0 && round != options.rounds) continue;
    fmt::print(
        "round {}: the last {} episodes average {:.1f} steps, the shortest {}; value error "
        "{:.1e}\n",
        round, recent.count(), mean(recent).item(), min(recent).item(), error);
  }
  const Tensor times = sort(from_values(actors.front().latencies)).values * 1e6;
  fmt::print(
      "{}. Choosing an action took {:.1f} us at the median and {:.1f} us at the 99th percentile\n",
      is_solved ? "Solved" : "Not solved", select(times, 0, times.count() / 2).item(),
      select(times, 0, times.count() * 99 / 100).item());
}

}  // namespace
}  // namespace example

int main(int argc, char** argv) {
  example::Options options;
  return app::run_example("ppo", argc, argv, [&](CLI::App& program) {
    app::add_number(program, "--actors", options.actors, "Threads that play", 1, 256);
    app::add_number(program, "--rounds", options.rounds, "When to give up", 1);
    program.add_flag("--continuous", options.continuous,
                     "Choose how hard to push, not only which way");
    return [&] { example::train(options); };
  });
}
