#include "spool/backends/cpu/formula/buffers.h"

#include <algorithm>

namespace spool::detail::cpu {
namespace {

std::vector<Step*> steps_in_order(Recipe& recipe) {
  std::vector<Step*> steps;
  const auto append = [&](std::vector<Step>& list) {
    for (Step& step : list) steps.push_back(&step);
  };
  append(recipe.setup);
  for (Stage& stage : recipe.stages) {
    append(stage.per_group);
    append(stage.per_tile);
  }
  append(recipe.finish);
  return steps;
}

}  // namespace

// Only buffers of elements are reused. They are the ones that fill L1, and the others are read
// again for tile after tile.
void assign_buffers(Recipe& recipe, const std::vector<RegisterInfo>& registers) {
  const std::vector<Step*> steps = steps_in_order(recipe);
  std::vector<const Step*> last_reader(registers.size());
  for (const Step* step : steps) {
    for (const int argument : step->arguments) {
      if (argument >= 0) last_reader[argument] = step;
    }
  }

  std::vector<int> buffer_of(registers.size(), -1);
  std::vector<int> unused;
  const auto release_arguments = [&](const Step& step, const auto& may_release) {
    for (const int argument : step.arguments) {
      if (argument < 0 || registers[argument].cadence != per_element ||
          last_reader[argument] != &step)
        continue;
      if (buffer_of[argument] >= 0 && may_release(registers[argument]))
        unused.push_back(std::exchange(buffer_of[argument], -1));
    }
  };
  for (Step* step : steps) {
    if (step->result >= 0) {
      // A result may overwrite an argument that is read at the same pace as it is written.
      release_arguments(*step, [&](const RegisterInfo& argument) {
        return !argument.may_be_one_vector &&
               argument.element_bytes == registers[step->result].element_bytes;
      });
      if (step->cadence == per_element && !unused.empty()) {
        step->buffer = unused.back();
        unused.pop_back();
      } else {
        step->buffer = recipe.buffer_count[step->cadence]++;
      }
      buffer_of[step->result] = step->buffer;
    }
    release_arguments(*step, [](const RegisterInfo&) { return true; });
  }

  for (Stage& stage : recipe.stages) {
    for (Reduction& reduction : stage.reductions)
      reduction.combine.buffer = buffer_of[reduction.combine.result];
  }
  for (std::size_t n = recipe.setup.size(); n < steps.size(); ++n)
    recipe.in_one_tile.push_back(*steps[n]);
  recipe.register_count = static_cast<int>(registers.size());
  recipe.widest_element =
      std::ranges::max(registers, {}, &RegisterInfo::element_bytes).element_bytes;
}

}  // namespace spool::detail::cpu
