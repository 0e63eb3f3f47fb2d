#include "spool/core/parallel/ranks.h"

#include <algorithm>
#include <cstdlib>

#include "spool/core/backend/run.h"
#include "spool/core/parallel/job.h"
#include "spool/core/parallel/placement.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

Tensor sum_over(detail::Job* job, const Tensor& x, DType dtype) {
  Backend& backend = Runtime::on(x.device()).backend();
  const Tensor term = packed(backend, view::of(x), dtype);
  if (job == nullptr) return term.clone();
  Tensor total = backend.empty(x.shape(), dtype);
  job->start_sum(backend, fmt::format("summing {}{} on {}", dtype, x.shape(), x.device().backend()),
                 term, total);
  job->finish_sums(backend, {term}, {total});
  return total;
}

/// Whether the launcher has already chosen this rank's GPU, as `srun --gpus-per-task=1` does.
bool is_only_visible_gpu(const Device& device) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return device.backend() == "cuda" && visible != nullptr &&
         std::string_view(visible).find(',') == std::string_view::npos;
}

}  // namespace

detail::Job* detail::job_of(const Ranks& ranks) { return ranks.job_.get(); }

Ranks::Ranks() : job_(detail::Job::join()) {
  if (!job_) return;
  rank_ = job_->rank();
  count_ = job_->count();
  const detail::Placement placement = detail::find_placement(*job_);
  local_rank_ = placement.local_rank;
  threads_ = placement.threads;
  Runtime& runtime = Runtime::current();
  runtime.set_threads(std::min(runtime.threads(), threads_));
}

Ranks::~Ranks() = default;

RuntimeOptions Ranks::runtime_options(RuntimeOptions options) const {
  if (!job_) return options;
  options.threads = options.threads == 0 ? threads_ : std::min(options.threads, threads_);
  if (const Device given = options.device; !given.is_host() && !is_only_visible_gpu(given))
    options.device = fmt::format("{}:{}", given.backend(), given.index() + local_rank_);
  return options;
}

Tensor Ranks::shard(const Tensor& x, int axis) const {
  detail::refuse_followed(x, "shard");
  const std::int64_t least = x.size(axis) / count_;
  const std::int64_t rest = x.size(axis) % count_;
  return view::slice(x, axis, rank_ * least + std::min<std::int64_t>(rank_, rest),
                     least + (rank_ < rest ? 1 : 0));
}

Tensor Ranks::sum(const Tensor& x) const {
  if (!is_floating(x.dtype())) return sum_over(job_.get(), x, DType::i64);
  return packed(Runtime::on(x.device()).backend(),
                sum_over(job_.get(), x, compute_dtype(x.dtype())), x.dtype());
}

Tensor Ranks::mean(const Tensor& x) const {
  static const Formula divide = [](Value total, Value count) { return total / count; };
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::f64;
  Backend& backend = Runtime::on(x.device()).backend();
  Tensor result = backend.empty(x.shape(), dtype);
  run(backend, divide, {sum_over(job_.get(), x, compute_dtype(dtype)), count_}, {result});
  return result;
}

void Ranks::broadcast(const TensorMap& tensors) const {
  if (!job_) return;
  job_->agree("broadcasting tensors", detail::describe_each(tensors));
  for (const auto& [name, tensor] : tensors) {
    const std::string bytes = job_->broadcast(is_root() ? detail::contents_of(tensor) : "");
    // On rank 0 too, so that all act as if loaded.
    tensor.assign(detail::with_contents(tensor, bytes));
  }
  detail::settings_changed();
}

void Ranks::check_same(const std::string& settings) const {
  if (job_) job_->agree("checking settings", settings);
}

void Ranks::barrier() const {
  if (job_) job_->meet("at a barrier");
}

}  // namespace spool
