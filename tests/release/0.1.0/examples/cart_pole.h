#pragma once

// The cart and pole of Barto, Sutton and Anderson (1983), with the constants of CartPole-v1.

#include <algorithm>
#include <array>
#include <cmath>

namespace example {

struct CartPole {
  static constexpr int longest_episode = 500;

  /// Pushes for 20 ms with this share of the full force, from -1 to 1.
  void push(float effort) {
    constexpr float tick = 0.02F;
    constexpr float mass = 1.1F;
    constexpr float pole_mass = 0.1F;
    constexpr float half_length = 0.5F;
    auto& [x, speed, angle, spin] = state;
    const float sine = std::sin(angle);
    const float cosine = std::cos(angle);
    const float drive =
        (10 * std::clamp(effort, -1.0F, 1.0F) + pole_mass * half_length * spin * spin * sine) /
        mass;
    const float swing = (9.8F * sine - cosine * drive) /
                        (half_length * (4.0F / 3 - pole_mass * cosine * cosine / mass));
    x += tick * speed;
    speed += tick * (drive - pole_mass * half_length * swing * cosine / mass);
    angle += tick * spin;
    spin += tick * swing;
    ++steps;
  }

  bool has_fallen() const { return std::abs(state[0]) > 2.4F || std::abs(state[2]) > 0.2094F; }
  bool is_over() const { return has_fallen() || steps == longest_episode; }

  std::array<float, 4> state{};
  int steps = 0;
};

}  // namespace example
