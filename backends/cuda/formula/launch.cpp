// A formula by itself, outside a plan.

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/backends/cuda/formula/formula_kernel.h"
#include "spool/backends/cuda/formula/geometry.h"
#include "spool/core/backend/staging.h"

namespace spool::detail::cuda {

void CudaBackend::formula(const FormulaCall& call) {
  const Layout layout = layout_of(call);
  if (!has_work(call, layout)) return;
  const FormulaKernel& kernel = FormulaKernel::of(call.formula, {call, layout, architecture_});
  const Outline& outline = kernel.outline;

  const auto launch_stages = [&]<class Index>(const Traversal<Index>& traversal) {
    const Tensor partials =
        traversal.layers > 1 ? empty(shape_of_partials(traversal, outline), DType::i64) : Tensor();
    FormulaArguments<Index> arguments{
        .reporter = kernel.reporter(faults_),
        .is_update = call.is_update,
        .stage = 0,
        .partials = partials.defined() ? data_of<Word>(partials) : nullptr,
        .row_size = layout.along.count(),
        .slots = {},
        .traversal = traversal};
    fill_slots(arguments.slots, call, outline);
    for (const Outline::Launch& launch : outline.launches(traversal.layers)) {
      std::array<const Tensor*, 2 * max_operands + 1> tensors = {&partials};
      std::size_t count = 1;
      for_each_pass(outline, launch,
                    [&](int cursor) { tensors[count++] = tensor_at(call, cursor); });
      arguments.stage = launch.stage;
      const Grid grid{blocks_in_a_layer(traversal, outline),
                      dim3(traversal.threads_x, traversal.threads_y),
                      launch.has_layers ? traversal.layers : 1};
      stream_.submit(std::span(tensors).first(count),
                     [&] { stream_.launch(kernel.handle(), grid, arguments); });
    }
  };
  const Crowd crowd{resident_blocks_};
  outline.signature.is_wide ? launch_stages(traversal_for<Integer>(call, layout, outline, crowd))
                            : launch_stages(traversal_for<int>(call, layout, outline, crowd));
}

}  // namespace spool::detail::cuda
