#include "spool/core/parallel/checkpoint.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <sstream>

#include "spool/core/files/run_state.h"
#include "spool/core/parallel/job.h"

namespace spool {
namespace {

std::string rank_count_name() { return fmt::format("{}count", detail::other_ranks_prefix); }

/// Begins the names of the entries in which a rank differs from rank 0.
std::string prefix_of_rank(std::size_t rank) {
  return fmt::format("{}{}.", detail::other_ranks_prefix, rank);
}

/// Begins the names of empty entries, one for each that rank 0 has and this rank lacks.
std::string prefix_of_lacking(std::size_t rank) {
  return fmt::format("{}lacks.{}.", detail::other_ranks_prefix, rank);
}

/// The names that any rank has. They differ where only some ranks hold a parameter's gradient.
std::set<std::string> names_on_any_rank(detail::Job& job, const TensorMap& own) {
  std::string list;
  for (const auto& [name, tensor] : own) list += name + '\0';
  std::string all_lists;
  for (const std::string& other : job.hosts().gather(list)) {
    if (all_lists.empty() || other != list) all_lists += other;
  }
  std::istringstream stream(job.broadcast(all_lists));
  std::set<std::string> names;
  for (std::string name; std::getline(stream, name, '\0');) names.insert(name);
  return names;
}

/// What comes before a tensor's elements when it is sent, since rank 0 may have none like it.
struct TensorLabel {
  std::int64_t dtype = 0;
  std::int64_t rank = 0;
  std::array<std::int64_t, max_rank> sizes{};
};

constexpr std::string_view lacking_tensor = "-";

std::string to_message(const Tensor& tensor) {
  TensorLabel label{static_cast<std::int64_t>(tensor.dtype()), tensor.rank()};
  std::ranges::copy(tensor.shape(), label.sizes.begin());
  return detail::contents_of(tensor).insert(0, reinterpret_cast<const char*>(&label), sizeof label);
}

Tensor from_message(std::string_view message) {
  TensorLabel label;
  std::memcpy(static_cast<void*>(&label), message.data(), sizeof label);
  Shape shape;
  for (int axis = 0; axis < label.rank; ++axis) shape.push_back(label.sizes[axis]);
  return detail::from_host(message.data() + sizeof label, shape.count(), shape,
                           {static_cast<DType>(label.dtype), Device()});
}

}  // namespace

void detail::save_run(const Ranks& ranks, const Path& path, Visit run, const Metadata& notes) {
  Job* job = job_of(ranks);
  if (job == nullptr) return save_run(path, std::move(run), notes);
  RunState state(std::move(run));
  job->agree("saving a checkpoint", describe_each(state.fixed()));

  const TensorMap own = state.current();
  TensorMap all = own;
  all[rank_count_name()] = full({}, ranks.count(), {DType::i64, Device()});
  for (const std::string& name : names_on_any_rank(*job, own)) {
    const std::string message =
        own.contains(name) ? to_message(own.at(name)) : std::string(lacking_tensor);
    const std::vector<std::string> differing =
        job->hosts().gather(job->broadcast(message) != message ? std::string_view(message) : "");
    for (std::size_t rank = 0; rank < differing.size(); ++rank) {
      if (differing[rank] == lacking_tensor) {
        all[prefix_of_lacking(rank) + name] = empty({0}, {DType::u8, Device()});
      } else if (!differing[rank].empty()) {
        all[prefix_of_rank(rank) + name] = from_message(differing[rank]);
      }
    }
  }
  std::string problem;
  try {
    if (ranks.is_root()) write_checkpoint(path, all, notes);
  } catch (const Error& error) {
    problem = error.what();
  }
  problem = job->broadcast(problem);
  if (!problem.empty()) fail("{}", problem);
}

Metadata detail::load_run(const Ranks& ranks, const Path& path, Visit run) {
  Job* job = job_of(ranks);
  if (job == nullptr) return load_run(path, std::move(run), {});
  job->meet("loading a checkpoint");
  const TensorFile file(path);
  const bool has_same_ranks =
      file.contains(rank_count_name()) && file.read(rank_count_name()).item<int>() == ranks.count();

  EntryNames names = entries_of_rank_0(file);
  if (has_same_ranks) {
    for (const auto& [name, stored] : entries_under(file, prefix_of_rank(ranks.rank())))
      names[name] = stored;
    for (const auto& [name, stored] : entries_under(file, prefix_of_lacking(ranks.rank())))
      names.erase(name);
  }
  Device device;
  for (const auto& [name, tensor] : run.tensors) {
    if (!tensor.device().is_host()) device = tensor.device();
  }
  Metadata notes = read_checkpoint(file, names, std::move(run));
  if (!has_same_ranks) job->separate_random_streams(device);
  return notes;
}

void save_checkpoint(const Ranks& ranks, const Path& path, const TensorMap& state,
                     const Metadata& notes) {
  detail::save_run(ranks, path, {.tensors = state}, notes);
}

Metadata load_checkpoint(const Ranks& ranks, const Path& path, const TensorMap& state) {
  return detail::load_run(ranks, path, {.tensors = state});
}

}  // namespace spool
