#include "ntm/tasks.h"

#include <spool/core/runtime/create.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>

namespace ntm {
namespace {

using Vector = std::vector<float>;

/// An empty vector is blank input, or no target.
struct TimeStep {
  Vector input{};
  Vector target{};
};

struct Sequence {
  std::vector<TimeStep> steps;
  double optimal_cost = 0;

  void show(Vector input) { steps.push_back({.input = std::move(input)}); }
  void expect(Vector target) { steps.push_back({.target = std::move(target)}); }
};

/// Spelled out, because <random>'s distributions differ between standard libraries.
struct Dice {
  std::mt19937_64& bits;

  double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  std::int64_t from(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(bits() % (most - least + 1));
  }
  std::vector<Vector> vectors(std::int64_t count, std::size_t width) {
    std::vector<Vector> all(count, Vector(width));
    for (Vector& vector : all) std::ranges::generate(vector, [&] { return bits() % 2; });
    return all;
  }
};

Vector marker(std::size_t channel) {
  Vector vector(channel);
  vector.push_back(1);
  return vector;
}

Sequence copy(Dice dice, const Lengths& lengths) {
  const std::vector<Vector> vectors = dice.vectors(lengths.length.value_or(dice.from(1, 20)), 8);
  Sequence sequence;
  for (const Vector& vector : vectors) sequence.show(vector);
  sequence.show(marker(8));
  for (const Vector& vector : vectors) sequence.expect(vector);
  return sequence;
}

Sequence repeat_copy(Dice dice, const Lengths& lengths) {
  const std::vector<Vector> vectors = dice.vectors(lengths.length.value_or(dice.from(1, 10)), 8);
  const std::int64_t repeats = lengths.repeats.value_or(dice.from(1, lengths.most_repeats));
  Sequence sequence;
  for (const Vector& vector : vectors) sequence.show(vector);
  Vector delimiter = marker(8);
  // With mean 0 and variance 1 over the counts that training has.
  delimiter.push_back((static_cast<float>(repeats) - 5.5F) / std::sqrt(8.25F));
  sequence.show(delimiter);
  for (std::int64_t n = 0; n < repeats; ++n) {
    for (const Vector& vector : vectors) sequence.expect(vector);
  }
  sequence.expect(marker(8));
  return sequence;
}

Sequence recall(Dice dice, const Lengths& lengths) {
  const std::int64_t count = lengths.length.value_or(dice.from(2, 6));
  if (count < 2) spool::fail("recall needs a length of at least 2 items");
  std::vector<std::vector<Vector>> items;
  Sequence sequence;
  while (std::ssize(items) < count) {
    sequence.show(marker(6));
    for (const Vector& vector : items.emplace_back(dice.vectors(3, 6))) sequence.show(vector);
  }
  const std::int64_t query = dice.from(0, count - 2);
  sequence.show(marker(7));
  for (const Vector& vector : items[query]) sequence.show(vector);
  sequence.show(marker(7));
  for (const Vector& vector : items[query + 1]) sequence.expect(vector);
  return sequence;
}

/// The first five bits are tosses of a fair coin, and are not scored.
Sequence ngram(Dice dice, const Lengths& lengths) {
  constexpr int order = 5;
  struct Context {
    double chance = 0;
    std::array<double, 2> seen{};
  };
  std::array<Context, 1 << order> table;
  for (Context& context : table)  // Beta(1/2, 1/2)
    context.chance = std::pow(std::sin(std::numbers::pi / 2 * dice.fraction()), 2);

  const std::int64_t length = lengths.length.value_or(200);
  if (length <= order) spool::fail("ngram needs a length of at least {} bits", order + 1);
  Sequence sequence;
  std::size_t history = 0;
  for (std::int64_t t = 0; t < length; ++t) {
    auto& [chance, seen] = table.at(history);
    const std::size_t bit = dice.fraction() < (t < order ? 0.5 : chance) ? 1 : 0;
    if (t >= order) {
      sequence.steps.back().target = {static_cast<float>(bit)};
      sequence.optimal_cost -= std::log2((seen.at(bit) + 0.5) / (seen[0] + seen[1] + 1));
      ++seen.at(bit);
    }
    if (t + 1 < length) sequence.show({static_cast<float>(bit)});
    history = (2 * history + bit) % table.size();
  }
  return sequence;
}

/// The priority is the ninth channel, and four fifths of the vectors are asked for.
Sequence sort(Dice dice, const Lengths& lengths) {
  Sequence sequence;
  std::multimap<float, Vector, std::greater<>> by_priority;
  for (Vector vector : dice.vectors(lengths.length.value_or(20), 8)) {
    const auto priority = static_cast<float>(2 * dice.fraction() - 1);
    by_priority.emplace(priority, vector);
    vector.push_back(priority);
    sequence.show(vector);
  }
  sequence.show(marker(9));
  const auto last = std::prev(by_priority.end(), std::ssize(by_priority) / 5);
  for (auto next = by_priority.begin(); next != last; ++next) sequence.expect(next->second);
  return sequence;
}

struct Definition {
  Channels channels;
  Sequence (*draw)(Dice dice, const Lengths& lengths);
};

const Definition& definition_of(Task task) {
  static constexpr std::array<Definition, 5> all = {
      {{{9, 8}, copy}, {{10, 9}, repeat_copy}, {{8, 6}, recall}, {{1, 1}, ngram}, {{10, 8}, sort}}};
  return all.at(static_cast<std::size_t>(task));
}

std::mt19937_64 seeded(std::uint64_t seed, std::uint64_t stream) {
  std::seed_seq words{seed, seed >> 32, stream, stream >> 32};
  return std::mt19937_64(words);
}

}  // namespace

Channels channels_of(Task task) { return definition_of(task).channels; }

Examples::Examples(Task task, std::uint64_t seed, std::int64_t stream)
    : task_(task), bits_(seeded(seed, stream)) {}

Batch Examples::draw(std::int64_t count, const Lengths& lengths) {
  std::vector<Sequence> sequences;
  std::int64_t longest = 0;
  double optimal_cost = 0;
  while (std::ssize(sequences) < count) {
    const Sequence& drawn = sequences.emplace_back(definition_of(task_).draw({bits_}, lengths));
    longest = std::max(longest, std::ssize(drawn.steps));
    optimal_cost += drawn.optimal_cost;
  }

  const auto side_by_side = [&](std::int64_t width, const auto& vector_at) {
    Vector values(longest * count * width);
    for (std::int64_t n = 0; n < count; ++n) {
      for (std::int64_t t = 0; t < std::ssize(sequences[n].steps); ++t)
        std::ranges::copy(vector_at(sequences[n].steps[t]), &values[(t * count + n) * width]);
    }
    return spool::from_values(values, {longest, count, width});
  };
  const auto is_scored = [](const TimeStep& step) {
    return std::array{step.target.empty() ? 0.0F : 1.0F};
  };
  const auto [inputs, outputs] = channels_of(task_);
  return {side_by_side(inputs, std::mem_fn(&TimeStep::input)),
          side_by_side(outputs, std::mem_fn(&TimeStep::target)), side_by_side(1, is_scored),
          optimal_cost};
}

}  // namespace ntm
