#include "ntm/picture.h"

#include <spool/core/debug/charts.h>

namespace ntm {
namespace {

/// The first of these time steps [T, bits] that fit a terminal, two bits to a character.
std::string blocks(std::string_view title, const Tensor& values) {
  constexpr std::int64_t widest = 70;
  constexpr std::array halves = {" ", "\u2580", "\u2584", "\u2588"};
  const std::vector<bool> bits = (values > 0.5).to_vector<bool>();
  const std::int64_t rows = values.size(1);
  std::string text;
  for (std::int64_t row = 0; row < rows; row += 2) {
    text += fmt::format("{:>7} ", row == 0 ? title : "");
    for (std::int64_t t = 0; t < std::min(values.size(0), widest); ++t) {
      const bool lower = row + 1 < rows && bits[t * rows + row + 1];
      text += halves.at((bits[t * rows + row] ? 1 : 0) + (lower ? 2 : 0));
    }
    text += "\n";
  }
  return text;
}

/// The shortest stretch of the ring of slots outside which these weightings [H, T, N] are faint.
Tensor slots_in_use(const Tensor& weightings) {
  const Tensor twice = concat({weightings, weightings}, 2);
  const std::vector<bool> used = (max(twice, {.axis = {0, 1}}) > 0.02).to_vector<bool>();
  const std::int64_t slots = weightings.size(2);
  std::int64_t start = 0;
  std::int64_t longest_gap = 0;
  for (std::int64_t slot = 0, gap = 0; slot < 2 * slots; ++slot) {
    if (used[slot] && gap > longest_gap)
      std::tie(start, longest_gap) = std::pair(slot % slots, gap);
    gap = used[slot] ? 0 : gap + 1;
  }
  return slice(twice, {.axis = 2, .start = start, .end = start + slots - longest_gap});
}

}  // namespace

Demonstration::Demonstration(const Model& model, const Settings& settings, std::uint64_t seed,
                             const Lengths& lengths)
    : batch_(Examples(settings.task, seed, -1).draw(1, lengths)),
      read_heads_(settings.architecture.read_heads),
      output_(squeeze(batch_.mask * sigmoid(model(batch_.inputs, &weightings_)), 1)) {}

std::string Demonstration::picture() const {
  const Tensor inputs = squeeze(batch_.inputs, 1);
  // A channel that holds a signed number is shown about a middle grey.
  const Tensor is_signed = max(inputs < 0, {.axis = 0}) + max(inputs > 1, {.axis = 0});
  std::vector<HeatMap> maps = {{"input", where(is_signed, sigmoid(2 * inputs), inputs)},
                               {"target", squeeze(batch_.targets, 1)},
                               {"output", output_}};
  if (!weightings_.empty()) {
    const Tensor all = slots_in_use(squeeze(stack(weightings_, 2), 0));
    for (int head = 0; head < all.size(0); ++head) {
      const bool reads = head < read_heads_;
      maps.push_back(
          {fmt::format("{} head {}: its weight on the {} slots in use", reads ? "read" : "write",
                       1 + head - (reads ? 0 : read_heads_), all.size(2)),
           select(all, 0, head)});
    }
  }
  return draw_heat_maps(maps, "time");
}

std::string Demonstration::text() const {
  const SliceOptions scored{.start = argmax(batch_.mask).item<std::int64_t>()};
  return blocks("target", slice(squeeze(batch_.targets, 1), scored)) + "\n" +
         blocks("output", slice(output_, scored));
}

}  // namespace ntm
