#include "spool/core/parallel/checkpoint.h"

#include "spool/core/parallel/job.h"

namespace spool {
namespace {

const std::string& rank_count_name() {
  static const std::string name = fmt::format("{}count", detail::other_ranks_prefix);
  return name;
}

std::string name_for_rank(std::size_t rank, const std::string& name) {
  return fmt::format("{}{}.{}", detail::other_ranks_prefix, rank, name);
}

}  // namespace

void save_checkpoint(const Ranks& ranks, const Path& path, const TensorMap& state,
                     const Metadata& notes) {
  detail::Job* job = detail::job_of(ranks);
  if (job == nullptr) return save_checkpoint(path, state, notes);
  const TensorMap own = detail::with_random_streams(state);
  job->agree("saving a checkpoint", detail::describe_each(own));

  TensorMap all = own;
  all[rank_count_name()] = full({}, ranks.count(), {DType::i64, Device()});
  for (const auto& [name, tensor] : own) {
    const std::string bytes = detail::contents_of(tensor);
    const std::vector<std::string> differing =
        job->hosts().gather(job->broadcast(bytes) != bytes ? std::string_view(bytes) : "");
    for (std::size_t rank = 0; rank < differing.size(); ++rank) {
      if (!differing[rank].empty())
        all[name_for_rank(rank, name)] = detail::with_contents(tensor, differing[rank]);
    }
  }
  std::string problem;
  try {
    if (ranks.is_root()) detail::write_checkpoint(path, all, notes);
  } catch (const Error& error) {
    problem = error.what();
  }
  problem = job->broadcast(problem);
  if (!problem.empty()) fail("{}", problem);
}

Metadata load_checkpoint(const Ranks& ranks, const Path& path, const TensorMap& state) {
  detail::Job* job = detail::job_of(ranks);
  if (job == nullptr) return load_checkpoint(path, state);
  job->meet("loading a checkpoint");
  const TensorFile file(path);
  const bool has_same_ranks =
      file.contains(rank_count_name()) && file.read(rank_count_name()).item<int>() == ranks.count();

  const TensorMap own = detail::with_random_streams(state);
  std::vector<std::pair<Tensor, Tensor>> replacements;
  Device device;
  for (const auto& [name, tensor] : own) {
    if (!tensor.device().is_host()) device = tensor.device();
    const std::string stored = name_for_rank(ranks.rank(), name);
    if (!has_same_ranks || !file.contains(stored)) continue;
    const Tensor value = file.read(stored);
    if (value.shape() != tensor.shape() || value.dtype() != tensor.dtype()) {
      fail("{} does not fit: {} is {}{}, not {}{}", file.path(), stored, value.dtype(),
           value.shape(), tensor.dtype(), tensor.shape());
    }
    replacements.emplace_back(tensor, value);
  }
  Metadata notes = load_checkpoint(path, state);
  for (const auto& [tensor, value] : replacements) tensor.assign(value);
  if (!has_same_ranks) job->separate_random_streams(device);
  return notes;
}

}  // namespace spool
