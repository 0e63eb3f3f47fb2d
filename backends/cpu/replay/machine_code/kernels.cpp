// A kernel's outline: for each row, or each few vectors of rows, each stage in turn.

#include "spool/backends/cpu/replay/machine_code.h"

#include <hwy/targets.h>

#include <algorithm>

#include "spool/backends/cpu/range.h"
#include "spool/backends/cpu/replay/machine_code/assembler.h"
#include "spool/backends/cpu/replay/machine_code/lowering.h"
#include "spool/core/plan/hazards.h"
#include "spool/core/switches.h"

namespace spool::detail::cpu {
namespace {

/// Each accumulator adds its terms one after another, so longer sums lose more than pairwise ones.
constexpr std::int64_t most_terms = 512;
/// Where rows are lanes, a longer sum adds up blocks of about so many terms.
constexpr std::int64_t block_terms = 128;

class KernelWriter {
 public:
  KernelWriter(const Call& call, int most_lanes, Stores stores, Constants& constants)
      : loops_(call, most_lanes),
        analysis_(call, loops_),
        lowering_(call, loops_, analysis_, stores, constants) {
    if (!analysis_.is_supported) return;
    for (int stage = 0; stage <= analysis_.last_stage; ++stage)
      strands_.push_back(strands_for(stage));
    if (loops_.rows_are_lanes) std::ranges::fill(strands_, std::ranges::min(strands_));
  }

  bool is_worth_writing() const {
    if (!analysis_.is_supported || std::ranges::min(strands_) == 0) return false;
    for (int stage = 0; stage <= analysis_.last_stage; ++stage) {
      const std::int64_t groups = !loops_.rows_are_lanes      ? vectors(stage) * lanes_in_use()
                                  : analysis_.kept_count == 0 ? block_terms
                                                              : 1;
      if (!analysis_.reductions(stage).empty() && loops_.row_size() > most_terms * groups)
        return false;
    }
    return true;
  }

  /// Returns how many slots it needs.
  int write(Xbyak::CodeGenerator& code) {
    std::vector<Assembler::Start> starts(lowering_.kept_cursor() + 1);
    for (int cursor = 0; cursor < lowering_.kept_cursor(); ++cursor) {
      starts[cursor] = {.operand = cursor < lowering_.index_cursor() ? cursor : -1,
                        .is_busy = loops_.cadence_of(cursor) == per_element};
    }
    starts.back() = {.slot = lowering_.slot_count(), .is_busy = analysis_.kept_count > 0};
    const std::int64_t kept_slots =
        divide_up(analysis_.kept_count * lowering_.kept_bytes(), vector_bytes);
    Assembler assembler(code, loops_.width, starts,
                        lowering_.slot_count() + static_cast<int>(kept_slots));
    assembler_ = &assembler;

    assembler.run(lowering_.setup(), 0);
    nest(loops_.across, 0, [&] {
      if (!loops_.rows_are_lanes) return write_rows({{.count = 1}});
      along_lanes(strands_[0], 0, [&](const std::vector<Strand>& rows) { write_rows(rows); });
    });
    return assembler.finish();
  }

 private:
  /// As many as the registers hold. Two pay even if some values spill, and 0 means that not even
  /// one has room for its accumulators.
  int strands_for(int stage) {
    const int reductions = static_cast<int>(analysis_.reductions(stage).size());
    const int registers = register_pressure(lowering_.elements(stage, {})) + reductions;
    const bool is_wide = loops_.width == wide_lanes;  // then there are twice as many registers
    const int wanted = registers <= (is_wide ? 8 : 4)     ? most_strands
                       : registers <= (is_wide ? 20 : 10) ? 2
                                                          : 1;
    return std::min(wanted, most_accumulators / std::max(reductions, 1));
  }

  int lanes_in_use() const {
    return static_cast<int>(std::min<std::int64_t>(loops_.lanes.size, loops_.width));
  }

  /// The strands of a stage that have any elements.
  int vectors(int stage) const {
    return static_cast<int>(
        std::min<std::int64_t>(strands_[stage], divide_up(loops_.lanes.size, loops_.width)));
  }

  Assembler::Steps steps_of(const Axis& axis, std::int64_t times, std::int64_t kept_step) const {
    Assembler::Steps steps(axis.strides.begin(), axis.strides.begin() + lowering_.kept_cursor());
    for (std::int64_t& step : steps) step *= times;
    steps.push_back(kept_step);
    return steps;
  }

  /// `kept_bytes` is how far the cursor of the kept values moves in all.
  void nest(std::span<const Axis> axes, std::int64_t kept_bytes,
            const std::function<void()>& body) {
    if (axes.empty()) return body();
    const std::int64_t kept_step = kept_bytes / axes.back().size;
    assembler_->loop(axes.back().size, steps_of(axes.back(), 1, kept_step),
                     [&] { nest(axes.first(axes.size() - 1), kept_step, body); });
  }

  /// As `nest`, with `end_block` after every `block_terms` turns of `body` or somewhat fewer.
  void nest_in_blocks(std::span<const Axis> axes, const std::function<void()>& body,
                      const std::function<void()>& end_block) {
    const Axis& outer = axes.back();
    const std::span<const Axis> inner = axes.first(axes.size() - 1);
    std::int64_t inner_terms = 1;
    for (const Axis& axis : inner) inner_terms *= axis.size;
    if (inner_terms > block_terms) {
      return assembler_->loop(outer.size, steps_of(outer, 1, 0),
                              [&] { nest_in_blocks(inner, body, end_block); });
    }
    const auto block = [&](std::int64_t count) {
      assembler_->loop(count, steps_of(outer, 1, 0), [&] { nest(inner, 0, body); });
      end_block();
    };
    const std::int64_t count = block_terms / inner_terms;
    const std::int64_t rest = outer.size % count;
    assembler_->loop(outer.size / count, steps_of(outer, count, 0), [&] { block(count); });
    if (rest != 0) assembler_->ahead(steps_of(outer, outer.size - rest, 0), [&] { block(rest); });
  }

  /// A loop over so many whole vectors at a time, and then what is left.
  void along_lanes(int strands, std::int64_t kept_stride,
                   const std::function<void(const std::vector<Strand>&)>& body) {
    const auto between = [&](std::int64_t start, std::int64_t end) {
      std::vector<Strand> group;
      for (; start < end; start += loops_.width) {
        group.push_back({static_cast<int>(group.size()), start,
                         static_cast<int>(std::min<std::int64_t>(end - start, loops_.width))});
      }
      return group;
    };
    const std::int64_t step = std::int64_t{strands} * loops_.width;
    const std::int64_t size = loops_.lanes.size;
    assembler_->loop(size / step, steps_of(loops_.lanes, step, kept_stride * step),
                     [&] { body(between(0, step)); });
    if (size % step != 0) body(between(size - size % step, size));
  }

  template <class Lower>
  void run_each(const std::vector<Strand>& strands, int accumulators, const Lower& lower) {
    std::vector<VectorOps> all;
    all.reserve(strands.size());
    for (const Strand& strand : strands) all.push_back(lower(strand));
    assembler_->run(interleave(all), accumulators);
  }

  void write_rows(const std::vector<Strand>& rows) {
    int strands = 0;
    int accumulators = 0;
    for (int stage = 0; stage <= analysis_.last_stage + 1; ++stage) {
      run_each(rows, accumulators,
               [&](const Strand& row) { return lowering_.before_stage(stage, row, strands); });
      if (stage > analysis_.last_stage) break;

      strands = loops_.rows_are_lanes ? static_cast<int>(rows.size()) : vectors(stage);
      accumulators = strands * static_cast<int>(analysis_.reductions(stage).size());
      if (lowering_.elements(stage, {}).empty()) continue;
      assembler_->run(lowering_.clear_accumulators(stage, strands), accumulators);
      const auto write_elements = [&](const std::vector<Strand>& group) {
        run_each(group, accumulators,
                 [&](const Strand& strand) { return lowering_.elements(stage, strand); });
      };
      const auto body = [&] {
        loops_.rows_are_lanes ? write_elements(rows)
                              : along_lanes(strands_[stage], sizeof(float), write_elements);
      };
      if (loops_.rows_are_lanes && accumulators > 0 && loops_.row_size() > most_terms) {
        sum_in_blocks(stage, strands, accumulators, body);
      } else {
        nest(loops_.along, lowering_.kept_bytes(), body);
      }
    }
  }

  void sum_in_blocks(int stage, int strands, int accumulators, const std::function<void()>& body) {
    const auto use_totals = [&](Lowering::Totals use) {
      assembler_->run(lowering_.use_totals(use, stage, strands), accumulators);
    };
    use_totals(Lowering::Totals::clear);
    nest_in_blocks(loops_.along, body, [&] {
      use_totals(Lowering::Totals::add);
      assembler_->run(lowering_.clear_accumulators(stage, strands), accumulators);
    });
    use_totals(Lowering::Totals::take);
  }

  Loops loops_;
  Analysis analysis_;
  Lowering lowering_;
  std::vector<int> strands_;  // of each stage
  Assembler* assembler_ = nullptr;
};

/// Equal for calls that differ only in their addresses.
std::string form_of(const Call& call) {
  const auto word = [](const void* address) { return reinterpret_cast<std::uintptr_t>(address); };
  std::vector<std::uint64_t> words = {word(call.map().formula), word(call.map().shape),
                                      call.map().along};
  const std::size_t operands = call.inputs.size() + call.outputs.size();
  for (std::size_t n = 0; n < operands; ++n) {
    const Access& access = call.operand(n);
    std::uint64_t traits = static_cast<int>(access.request) * 2 + (access.has_data() ? 1 : 0);
    for (std::size_t other = 0; other < operands && access.request != Request::skip; ++other)
      traits = 2 * traits + (may_overlap(access, call.operand(other)) ? 1 : 0);
    words.insert(words.end(), {word(access.geometry), traits, word(access.number)});
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]};
}

/// 0 without AVX2.
int lanes_of_processor() {
  // Highway gives a better target a lower bit, and those below AVX2's all have AVX-512.
  const std::int64_t targets = hwy::SupportedTargets();
  if ((targets & (HWY_AVX2 - 1)) != 0) return wide_lanes;
  return (targets & HWY_AVX2) != 0 ? narrow_lanes : 0;
}

}  // namespace

const bool MachineCode::is_in_this_build = true;

struct MachineCode::Memory {
  Xbyak::CodeGenerator code{Xbyak::DEFAULT_MAX_CODE_SIZE, Xbyak::AutoGrow};
  Constants constants;
};

MachineCode::MachineCode(std::span<const Call* const> calls, Stores stores)
    : kernels(calls.size()) {
  const int most_lanes = lanes_of_processor();
  if (is_switched_off("SPOOL_MACHINE_CODE") || most_lanes == 0) return;
  memory_ = std::make_unique<Memory>();
  Xbyak::CodeGenerator& code = memory_->code;
  code.nop(16);  // Clang's UBSan reads the bytes before any function that is called by pointer
  std::unordered_map<std::string, std::int64_t> known;
  std::vector<std::int64_t> entries;
  for (const Call* call : calls) {
    const auto [entry, is_new] = known.emplace(form_of(*call), -1);
    if (is_new && call->map().shape->count() > 0) {
      KernelWriter writer(*call, most_lanes, stores, memory_->constants);
      if (writer.is_worth_writing()) {
        entry->second = static_cast<std::int64_t>(code.getSize());
        scratch_bytes = std::max(scratch_bytes, std::int64_t{vector_bytes} * writer.write(code));
      }
    }
    entries.push_back(entry->second);
  }

  // The memory is never writable and executable at once. Some systems refuse even this.
  try {
    code.readyRE();
  } catch (const Xbyak::Error& error) {
    if (static_cast<int>(error) != Xbyak::ERR_CANT_PROTECT) throw;
    return;
  }
  constants = memory_->constants.data();
  for (std::size_t n = 0; n < calls.size(); ++n) {
    if (entries[n] >= 0)
      kernels[n] = reinterpret_cast<Kernel>(code.getCode<std::uint8_t*>() + entries[n]);
  }
}

MachineCode::~MachineCode() = default;

void MachineCode::reread_variables() {
  if (memory_) memory_->constants.reread_variables();
}

}  // namespace spool::detail::cpu
