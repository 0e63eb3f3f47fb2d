// Times the overhead-bound workloads of models.py in PyTorch's C++ API.
// On the others the kernels dominate, and run_torch.py gives the same figure.
// usage: run_libtorch [--seconds S] [WORKLOAD... | -], as in timing.py
#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

using torch::Tensor;
using Loss = std::function<Tensor()>;

namespace {

std::vector<Tensor> params;

Tensor parameter(torch::IntArrayRef shape, double scale, double mean = 0) {
  return params.emplace_back((mean + (torch::rand(shape) * 2 - 1) * scale).requires_grad_());
}

struct Linear {
  Linear(int64_t inputs, int64_t outputs)
      : weight(parameter({outputs, inputs}, 1 / std::sqrt(inputs))),
        bias(parameter({outputs}, 1 / std::sqrt(inputs))) {}
  Tensor operator()(const Tensor& x) const { return torch::linear(x, weight, bias); }
  Tensor weight, bias;
};

Loss chain() {
  Tensor a = parameter({16}, 0.1, 1), b = parameter({16}, 0.1), start = torch::randn({16});
  return [=] {
    Tensor x = start;
    for (int i = 0; i < 1000; ++i) x = torch::tanh(x * a + b);
    return x.sum();
  };
}

Tensor address(const Tensor& memory, const Tensor& norms, const Tensor& last, const Tensor& head) {
  auto part = head.split_with_sizes({20, 1, 1, 3, 1}, 1);
  Tensor key = part[0].tanh(), shift = part[3].softmax(1);
  Tensor cosine = memory.bmm(key.unsqueeze(2)).squeeze(2) / (norms * key.norm(2, 1, true));
  Tensor gated = last.lerp((torch::softplus(part[1]) * cosine).softmax(1), part[2].sigmoid());
  Tensor shifted = shift.narrow(1, 0, 1) * gated.roll(1, 1) + shift.narrow(1, 1, 1) * gated +
                   shift.narrow(1, 2, 1) * gated.roll(-1, 1);
  Tensor sharp = shifted.pow(1 + torch::softplus(part[4]));
  return sharp / sharp.sum(1, true);
}

Loss ntm(int64_t batch) {
  Linear lstm(129, 400), heads(100, 92), out(120, 8);
  Tensor read0 = parameter({20}, 0.5), focus0 = parameter({2, 128}, 2);
  Tensor target = torch::randint(0, 2, {20, batch, 8}, torch::kLong).to(torch::kFloat);
  Tensor inputs = torch::zeros({41, batch, 9});
  inputs.narrow(0, 0, 20).narrow(2, 0, 8).copy_(target);
  inputs[20].select(1, 8).fill_(1);
  return [=] {
    Tensor h = torch::zeros({batch, 100}), c = h, read = read0.tanh().repeat({batch, 1});
    Tensor focus = focus0.softmax(1), memory = torch::full({batch, 128, 20}, 1e-6);
    Tensor reading = focus[0].repeat({batch, 1}), writing = focus[1].repeat({batch, 1});
    std::vector<Tensor> logits;
    for (const Tensor& x : inputs.unbind()) {
      auto gate = lstm(torch::cat({x, read, h}, 1)).chunk(4, 1);
      c = gate[1].sigmoid() * c + gate[0].sigmoid() * gate[2].tanh();
      h = gate[3].sigmoid() * c.tanh();
      auto part = heads(h).split_with_sizes({26, 26, 20, 20}, 1);
      Tensor norms = memory.norm(2, 2);
      reading = address(memory, norms, reading, part[0]);
      writing = address(memory, norms, writing, part[1]);
      read = reading.unsqueeze(1).bmm(memory).squeeze(1);
      memory = memory + writing.unsqueeze(2) *
                            (part[3].tanh().unsqueeze(1) - part[2].sigmoid().unsqueeze(1) * memory);
      logits.push_back(out(torch::cat({h, read}, 1)));
    }
    return torch::binary_cross_entropy_with_logits(
        torch::stack(torch::TensorList(logits).slice(21)), target);
  };
}

const std::map<std::string, std::function<Loss()>> workloads = {
    {"chain", chain}, {"ntm-1", [] { return ntm(1); }}, {"ntm-32", [] { return ntm(32); }}};

double milliseconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The members of the line that follow the workload's name.
void print_times(const std::function<Loss()>& make, double seconds) {
  params.clear();
  torch::manual_seed(0);
  const Loss loss_of = make();
  torch::optim::Adam adam(params);
  double loss_value = 0;
  const auto step_ms = [&] {
    const auto start = std::chrono::steady_clock::now();
    adam.zero_grad();
    const Tensor loss = loss_of();
    loss.backward();
    adam.step();
    loss_value = loss.item<double>();
    return milliseconds_since(start);
  };
  const double first_ms = step_ms();
  const double first_loss = loss_value;
  for (int n = 0; n < 3; ++n) step_ms();
  std::vector<double> times;
  for (double total = 0; total < 1e3 * seconds || times.size() < 5; total += times.back())
    times.push_back(step_ms());
  std::ranges::sort(times);
  std::printf(R"(, "ms": %.4f, "first_ms": %.1f, "first_loss": %.9g)", times[times.size() / 2],
              first_ms, first_loss);
}

/// A call is too short for the clock, so each time is the mean of many.
void print_policy_times(double seconds) {
  constexpr int calls = 256;
  torch::manual_seed(0);
  const Linear first(17, 64), second(64, 64), last(64, 6);
  const Tensor row = torch::randn({1, 17});
  const c10::InferenceMode inference;
  Tensor actions;
  std::vector<double> times;
  for (double total = 0; total < 1e3 * seconds || times.size() < 5; total += calls * times.back()) {
    const auto start = std::chrono::steady_clock::now();
    for (int n = 0; n < calls; ++n) actions = last(second(first(row).tanh_()).tanh_());
    times.push_back(milliseconds_since(start) / calls);
  }
  std::ranges::sort(times);
  std::printf(R"(, "ms": %.6g, "first_loss": %.9g)", times[times.size() / 2],
              actions.square().sum().item<double>());
}

void report(const std::string& name, double seconds) {
  std::printf(R"({"peer": "libtorch", "workload": "%s")", name.c_str());
  if (workloads.contains(name)) print_times(workloads.at(name), seconds);
  if (name == "policy") print_policy_times(seconds);
  std::puts("}");
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  at::globalContext().setFlushDenormal(true);  // before the workers start, so they inherit it
  const bool has_seconds = argc > 2 && std::string(argv[1]) == "--seconds";
  const double seconds = has_seconds ? std::stod(argv[2]) : 2;
  const std::vector<std::string> names(argv + (has_seconds ? 3 : 1), argv + argc);
  if (names.empty()) {
    for (const auto& [name, make] : workloads) report(name, seconds);
    report("policy", seconds);
  } else if (names[0] == "-") {
    for (std::string name; std::cin >> name;) report(name, seconds);
  } else {
    for (const std::string& name : names) report(name, seconds);
  }
}
