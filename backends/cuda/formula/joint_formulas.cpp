#include "spool/backends/cuda/formula/joint_formulas.h"

#include <algorithm>
#include <future>
#include <limits>
#include <optional>
#include <thread>

#include "spool/backends/cuda/kernels.h"
#include "spool/core/backend/processor_quota.h"
#include "spool/core/backend/running_layer.h"

namespace spool::detail::cuda {
namespace {

/// Each is compiled anew, so more would make one kernel hold up a plan's first run.
constexpr std::size_t most_series = 12;

/// Such as formula_0123abcd_layer_norm_and_2. Of a layer's name it takes what C++ allows.
std::string name_for_profiles(std::string name, std::string_view layer, std::size_t formulas) {
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_';
  };
  if (!layer.empty()) name += '_';
  std::ranges::copy_if(layer, std::back_inserter(name), is_allowed);
  return formulas > 1 ? fmt::format("{}_and_{}", name, formulas - 1) : name;
}

}  // namespace

const cudaKernel_t* PlanKernels::add(std::string source, std::string name) {
  return &by_source_.try_emplace(std::move(source), Kernel{std::move(name)}).first->second.handle;
}

void PlanKernels::compile() {
  // The longest go first, so that the threads end together.
  std::vector<std::pair<const std::string, Kernel>*> queue;
  queue.reserve(by_source_.size());
  for (auto& entry : by_source_) queue.push_back(&entry);
  std::ranges::sort(queue, std::greater(), [](const auto* entry) { return entry->first.size(); });

  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    stream_.select();  // else CUDA would start on the first device for this thread
    for (std::size_t n = next++; n < queue.size(); n = next++) {
      auto& [source, kernel] = *queue[n];
      kernel.handle = compiled_kernel(source, kernel.name, architecture_);
    }
  };
  // A compiler takes some 100 MB.
  static const std::size_t most_threads =
      std::min({static_cast<int>(std::thread::hardware_concurrency()), processor_quota(), 32});
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min(most_threads, queue.size()))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

JointFormulas::JointFormulas(std::span<const Call* const> calls, std::span<const Tensor> buffers,
                             std::int64_t resident_blocks, Faults& faults, PlanKernels& kernels)
    : reporter_(faults.observer()) {
  const Crowd crowd{resident_blocks, calls.size() > 1 ? block_size : warp_size};
  for (const Call* call : calls) add_member(*call, buffers, crowd, faults, kernels.architecture());
  // Equal members become neighbours, and the steps of a loop get one source in any order.
  std::ranges::sort(members_, {}, [](const Member& member) {
    return std::tie(member.kernel->function, member.traversal);
  });

  std::size_t rounds = 0;
  for (const Member& member : members_) rounds = std::max(rounds, member.launches().size());
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t n = 0; n < members_.size(); ++n) {
      if (round < members_[n].launches().size()) add_launch_of(n, round);
    }
  }
  for (JointLaunch& launch : launches_) {
    const Member& first = members_[launch.members[0]];
    const std::string name =
        name_for_profiles(first.kernel->name, first.layer, launch.members.size());
    launch.kernel =
        kernels.add(print_joint_kernel(launch.series, name, calls[0]->map().is_update), name);
    launch.series.clear();
  }
}

void JointFormulas::add_member(const Call& call, std::span<const Tensor> buffers,
                               const Crowd& crowd, Faults& faults, int architecture) {
  std::vector<Tensor> operands;
  std::vector<Operand> inputs;
  std::vector<Destination> outputs;
  operands.reserve(call.inputs.size() + call.outputs.size());
  inputs.reserve(call.inputs.size());
  outputs.reserve(call.outputs.size());
  for (const Access& input : call.inputs) {
    const Tensor& tensor = operands.emplace_back(tensor_of(input, buffers));
    inputs.push_back(input.number != nullptr ? Operand(*input.number) : Operand(tensor));
  }
  for (const Access& output : call.outputs)
    outputs.emplace_back(operands.emplace_back(tensor_of(output, buffers)), output.request);

  const operation::Map& map = call.map();
  const FormulaCall formula{*map.formula, inputs, outputs, *map.shape, map.along};
  const Layout layout = layout_of(formula);
  if (!has_work(formula, layout)) return;
  const FormulaKernel& kernel = FormulaKernel::of(*map.formula, {formula, layout, architecture});
  if (call.may_fail) {
    std::optional<Scope<std::string_view>> layer;
    if (!call.layer.empty()) layer.emplace(running_layer, call.layer);
    reporter_ = kernel.reporter(faults);
  }

  const Outline& outline = kernel.outline;
  const Traversal<Integer> traversal = traversal_for<Integer>(formula, layout, outline, crowd);
  std::vector<Slot> slots(operands.size());
  fill_slots(slots.data(), formula, outline);
  slots.push_back({.integer = layout.along.count()});
  if (traversal.layers > 1) slots.emplace_back();  // for the partial results
  members_.push_back({.kernel = &kernel,
                      .layer = call.layer,
                      .operands = std::move(operands),
                      .slots = std::move(slots),
                      .traversal = print_traversal(traversal),
                      .threads = traversal.threads_x * traversal.threads_y,
                      .blocks = blocks_in_a_layer(traversal, outline),
                      .layers = traversal.layers,
                      .partials = shape_of_partials(traversal, outline)});
}

void JointFormulas::add_launch_of(std::size_t n, std::size_t round) {
  const Member& member = members_[n];
  const Outline::Launch& own = member.launches()[round];
  const Series series{.outline = &member.kernel->outline,
                      .function = member.kernel->function,
                      .traversal = member.traversal,
                      .stage = own.stage,
                      .blocks = member.blocks,
                      .layers = own.has_layers ? member.layers : 1,
                      .slots = static_cast<int>(member.slots.size()),
                      .calls = 1};
  const std::int64_t blocks = series.blocks * series.layers;
  const auto continues = [&](const JointLaunch& launch) {
    const Series& last = launch.series.back();
    return last.outline == series.outline && last.traversal == series.traversal;
  };
  const auto has_room = [&](const JointLaunch& launch) {
    return launch.round == round && launch.slots + series.slots <= most_joint_slots &&
           launch.blocks + blocks <= std::numeric_limits<int>::max() &&
           (launch.series.size() < most_series || continues(launch));
  };
  if (launches_.empty() || !has_room(launches_.back())) launches_.push_back({round, {}, {}});

  JointLaunch& launch = launches_.back();
  if (!launch.series.empty() && continues(launch)) {
    ++launch.series.back().calls;
  } else {
    launch.series.push_back(series);
  }
  launch.members.push_back(n);
  launch.blocks += blocks;
  launch.slots += series.slots;
}

bool JointFormulas::takes_temporaries() const {
  return std::ranges::any_of(members_, [](const Member& member) { return member.layers > 1; });
}

void JointFormulas::launch(Backend& backend, const Stream& stream) const {
  std::vector<Tensor> partials(members_.size());
  for (std::size_t n = 0; n < members_.size(); ++n) {
    if (members_[n].layers > 1) partials[n] = backend.empty(members_[n].partials, DType::i64);
  }
  for (const JointLaunch& launch : launches_) {
    // The kernel declares only the slots that it has, and CUDA reads no more.
    JointArguments<most_joint_slots> arguments{reporter_, {}};
    Slot* next = arguments.slots;
    std::vector<const Tensor*> tensors;
    for (const std::size_t n : launch.members) {
      const Member& member = members_[n];
      next = std::ranges::copy(member.slots, next).out;
      if (member.layers > 1) next[-1].data = partials[n].address();
      tensors.push_back(&partials[n]);
      for_each_pass(member.kernel->outline, member.launches()[launch.round],
                    [&](int cursor) { tensors.push_back(&member.operands[cursor]); });
    }
    const Grid grid{launch.blocks, members_[launch.members[0]].threads};
    stream.submit(tensors, [&] { stream.launch(*launch.kernel, grid, arguments); });
  }
}

}  // namespace spool::detail::cuda
