#include "spool/backends/cpu/replay/machine_code/vector_code.h"

#include <algorithm>
#include <bit>
#include <set>

namespace spool::detail::cpu {

Vector Constants::of(const Words& words) {
  const auto [entry, is_new] = numbers_.emplace(words, static_cast<int>(vectors_.size()));
  if (is_new) vectors_.push_back({words});
  return {Vector::Home::constant, entry->second};
}

Vector Constants::of_variable(const Scalar& number) {
  const auto [entry, is_new] = variables_.emplace(&number, static_cast<int>(vectors_.size()));
  if (is_new) vectors_.emplace_back();
  return {Vector::Home::constant, entry->second};
}

void Constants::reread_variables() {
  for (const auto& [number, place] : variables_)
    vectors_[place].words.fill(std::bit_cast<std::uint32_t>(static_cast<float>(number->real())));
}

Vector VectorWriter::append(VectorOp op) {
  if (op.code < Code::prefetch) op.result = {Vector::Home::computed, values_++};
  op.is_in_doubles = is_in_doubles;
  return ops_.emplace_back(op).result;
}

Vector VectorWriter::emit(Code code, Vector a, Vector b, Vector c) {
  return append({code, {a, b, c}});
}

Vector VectorWriter::emit(Code code, Vector a, int amount) {
  return append({.code = code, .arguments = {a}, .amount = amount});
}

Vector VectorWriter::emit(Code code, const Elements& elements, Vector a) {
  return append({.code = code, .arguments = {a}, .elements = elements});
}

void VectorWriter::emit_to(Vector target, Code code, Vector a, Vector b, Vector c) {
  ops_.push_back({code, {a, b, c}, target});
}

Vector VectorWriter::mend(Vector usual, float (*exact)(float, float), Vector x, Vector y) {
  return append(
      {.code = Code::mend, .arguments = {usual, x, y}, .amount = lanes_in_use, .exact = exact});
}

Vector VectorWriter::real(double value) {
  if (!is_in_doubles) return word(std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  std::array<double, wide_lanes / 2> lanes;
  lanes.fill(value);
  return constants_.of(std::bit_cast<Constants::Words>(lanes));
}

Vector VectorWriter::word(std::uint32_t bits) {
  Constants::Words words;
  words.fill(bits);
  return constants_.of(words);
}

Vector VectorWriter::first_lanes(int count) {
  Constants::Words words{};
  std::fill_n(words.begin(), count, ~0U);
  return constants_.of(words);
}

Vector VectorWriter::ramp(std::int64_t step) {
  Constants::Words words;
  for (int lane = 0; lane < wide_lanes; ++lane)
    words[lane] = std::bit_cast<std::uint32_t>(static_cast<float>(lane * step));
  return constants_.of(words);
}

VectorOps interleave(const std::vector<VectorOps>& strands) {
  std::size_t longest = 0;
  for (const VectorOps& strand : strands) longest = std::max(longest, strand.size());
  VectorOps all;
  for (std::size_t n = 0; n < longest; ++n) {
    for (const VectorOps& strand : strands) {
      if (n < strand.size()) all.push_back(strand[n]);
    }
  }
  return all;
}

int register_pressure(const VectorOps& ops) {
  std::set<int> live;
  std::size_t most = 0;
  for (std::size_t n = ops.size(); n-- > 0;) {
    if (ops[n].result.home == Vector::Home::computed) live.erase(ops[n].result.number);
    for (const Vector& argument : ops[n].arguments) {
      if (argument.home == Vector::Home::computed) live.insert(argument.number);
    }
    most = std::max(most, live.size());
  }
  return static_cast<int>(most);
}

}  // namespace spool::detail::cpu
