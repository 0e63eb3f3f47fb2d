#include "spool/backends/cpu/formula/transposing.h"

#include "spool/backends/cpu/matrix.h"
#include "spool/backends/cpu/parallel.h"

namespace spool::detail::cpu {

bool is_identity(const Formula& formula) {
  const ir::Program& program = formula.program();
  return program.code.size() == 1 && program.code[0].op == ir::Op::input &&
         program.input_count == 1 && program.outputs.size() == 1;
}

bool try_transposing(const FormulaCall& call, const detail::Layout& layout, int threads) {
  const Axis& columns = layout.along.innermost();
  if (!is_identity(call.formula) || columns.strides[1] != 1 || columns.strides[0] <= 1 ||
      columns.size < 4 || call.shape.count() < 1024 || call.outputs[0].request() != Request::write)
    return false;
  const Tensor& source = *call.inputs[0].tensor();
  const Tensor& target = call.outputs[0].tensor();
  const auto axes = std::span(layout.across.axes).first(layout.across.rank);
  const auto rows = std::ranges::find(axes, 1, [](const Axis& axis) { return axis.strides[0]; });
  if (source.dtype() != DType::f32 || target.dtype() != DType::f32 || rows == axes.end() ||
      rows->size < 4)
    return false;

  // Blocks of this many rows and columns fit in L1 on both sides.
  constexpr std::int64_t side = 64;
  const std::int64_t down = divide_up(rows->size, side);
  const std::int64_t across = divide_up(columns.size, side);
  const std::int64_t blocks = layout.across.count() / rows->size * down * across;
  for_each_range(threads, blocks, 4 * call.shape.count() / blocks, [&](Range share) {
    for (std::int64_t block = share.begin; block < share.end; ++block) {
      Matrix<const float> from = {static_cast<const float*>(source.address()), rows->size,
                                  columns.size, 1, columns.strides[0]};
      Matrix<float> to = {static_cast<float*>(target.address()), rows->size, columns.size,
                          rows->strides[1], 1};
      std::int64_t item = block / down / across;
      for (const Axis& axis : axes) {
        if (&axis == &*rows) continue;
        from.data += item % axis.size * axis.strides[0];
        to.data += item % axis.size * axis.strides[1];
        item /= axis.size;
      }
      const std::int64_t i = block % down * side;
      const std::int64_t j = block / down % across * side;
      const Range own_rows = {i, std::min(i + side, rows->size)};
      const Range own_columns = {j, std::min(j + side, columns.size)};
      copy_matrix(from.part(own_rows, own_columns), to.part(own_rows, own_columns));
    }
  });
  return true;
}

}  // namespace spool::detail::cpu
