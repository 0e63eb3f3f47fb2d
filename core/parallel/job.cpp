#include "spool/core/parallel/job.h"

#include <atomic>
#include <cstdlib>
#include <optional>
#include <set>
#include <sstream>

#include "spool/core/backend/plugin.h"
#include "spool/core/backend/run.h"
#include "spool/core/runtime/observer.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {
namespace {

constexpr const char* ranks_entry = SPOOL_TEXT_OF(SPOOL_RANKS_ENTRY);

/// The number in the first of these environment variables that is set.
std::optional<long> first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return std::strtol(value, nullptr, 10);
  }
  return std::nullopt;
}

/// What the program that started this process says about the job.
struct Launch {
  std::optional<long> rank = first_set({"PMIX_RANK", "PMI_RANK", "PMI_ID"});
  /// From Open MPI's mpirun, MPICH's mpiexec or Slurm's srun. `mpiexec -pmi-port` sets only PMI_ID,
  /// and Slurm's count is then that of mpiexec's own proxies.
  std::optional<long> count =
      first_set({"PMI_ID"})
          ? first_set({"PMI_SIZE"})
          : first_set({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"});

  bool is_alone() const { return count ? *count <= 1 : !rank; }
  /// Rank 0 of an unknown number may be the only one. If it is not, the others notice.
  bool may_be_alone() const { return !count && rank == 0; }
  std::string role() const {
    return count ? fmt::format("one of {} ranks", *count)
                 : fmt::format("rank {} of a job", rank.value_or(0));
  }
};

std::string first_difference(const std::string& roots, const std::string& own, int rank) {
  std::istringstream theirs(roots), ours(own);
  while (theirs || ours) {
    std::string wanted = "no more", found = wanted;
    std::getline(theirs >> std::ws, wanted);
    std::getline(ours >> std::ws, found);
    if (found != wanted)
      return fmt::format("rank 0 has {}, and rank {} has {}", wanted, rank, found);
  }
  return "";
}

/// A plan may outlive the job that it was recorded in.
std::shared_ptr<Job> still_there(const std::weak_ptr<Job>& job) {
  std::shared_ptr<Job> locked = job.lock();
  if (!locked) fail("the Ranks that this was recorded with is gone");
  return locked;
}

/// It must never change, or a seeded run of several ranks would draw other numbers.
std::uint64_t seed_for_rank(std::uint64_t drawn, int rank) {
  const std::uint64_t product = (drawn ^ rank) * 0x9E3779B97F4A7C15;
  return product ^ product >> 29;
}

operation::Exchange exchange(operation::Exchange::Action action) {
  return {std::make_shared<const operation::Exchange::Action>(std::move(action))};
}

}  // namespace

std::shared_ptr<Job> Job::join() {
  const Launch launch;
  static std::atomic<bool> found_alone = false;
  if (launch.is_alone() || found_alone) return nullptr;
  static std::atomic_flag has_joined;
  if (has_joined.test_and_set()) fail("a process joins its job once: pass the first Ranks on");
  const auto make = load_plugin<TransportFactory>("mpi", ranks_entry);
  if (make == nullptr && !launch.may_be_alone())
    fail("this is {}, which needs a Spool that was built with MPI: {}", launch.role(), dlerror());
  auto job = make != nullptr ? std::make_shared<Job>(make()) : nullptr;
  const int seen = job ? job->count() : 1;
  if (launch.count ? seen != *launch.count : seen <= launch.rank) {
    fail("this is {}, but MPI sees {}: use its own mpirun, or srun --mpi=pmix", launch.role(),
         seen);
  }
  found_alone = seen == 1;
  return found_alone ? nullptr : job;
}

Sums& Job::sums_on(const Device& device) {
  if (device.is_host()) return *hosts_;
  std::unique_ptr<Sums>& sums = devices_[to_string(device)];
  if (!sums) {
    const auto make =
        load_plugin<SumsFactory>(fmt::format("{}-ranks", device.backend()), ranks_entry);
    if (make == nullptr)
      fail("ranks cannot exchange tensors on {} in this build: {}", device, dlerror());
    sums = make(*hosts_, device);
  }
  return *sums;
}

void Job::start_sum(Backend& backend, const std::string& action, const Tensor& term,
                    const Tensor& total) {
  const auto start = [weak = weak_from_this(), action](Backend& runner, Inputs inputs,
                                                       Outputs outputs) {
    const std::shared_ptr<Job> job = still_there(weak);
    job->hosts_->announce(action);
    job->sums_on(runner.device()).start(*inputs[0].tensor(), outputs[0].tensor());
  };
  issue(backend, exchange({"start " + action, start}), List<Operand>{term},
        List<Destination>{total});
}

void Job::finish_sums(Backend& backend, List<Tensor> terms, List<Tensor> totals) {
  const auto finish = [weak = weak_from_this()](Backend& runner, Inputs, Outputs) {
    still_there(weak)->sums_on(runner.device()).finish();
  };
  std::vector<Destination> written;
  written.reserve(totals.size());
  for (const Tensor& total : totals) written.emplace_back(total, Request::add);
  issue(backend, exchange({"finish sums", finish}),
        std::vector<Operand>(terms.begin(), terms.end()), written);
}

void Job::meet(const std::string& action) {
  refuse_if_deferred(fmt::format("a rank cannot be {} within replay", action));
  hosts_->announce(action);
  hosts_->finish();
}

void Job::agree(const std::string& action, const std::string& lines) {
  meet(action);
  std::string first;
  for (const std::string& found : hosts_->gather(first_difference(broadcast(lines), lines, rank())))
    first = first.empty() ? found : first;
  first = broadcast(first);
  if (!first.empty()) fail("the ranks differ in {}: {}", action, first);
}

std::string Job::broadcast(std::string bytes) {
  std::uint64_t size = bytes.size();
  hosts_->broadcast(std::as_writable_bytes(std::span(&size, 1)));
  bytes.resize(size);
  hosts_->broadcast(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// The new seeds come from rank 0's next number. So ranks that join a resumed run repeat none that
// were drawn before, and rank 0 draws what it would alone.
void Job::separate(Random& random) {
  std::vector<std::int64_t> roots = random.state().to_vector<std::int64_t>();
  std::string is_taken;  // for each rank
  std::set<std::string> seeds;
  for (const std::string& seed : hosts_->gather(std::to_string(roots[0])))
    is_taken += seeds.insert(seed).second ? 'n' : 'y';
  hosts_->broadcast(std::as_writable_bytes(std::span(roots)));
  if (broadcast(is_taken)[rank()] == 'n') return;
  random.seed(roots[0], roots[1]);
  random.seed(seed_for_rank(random.bits({}).item<std::int64_t>(), rank()));
}

void Job::separate_random_streams(const Device& device) {
  meet("separating random streams");
  separate(Runtime::current().random());
  separate(Runtime::on(device).random());
}

std::string describe_each(const TensorMap& tensors) {
  std::string lines;
  for (const auto& [name, tensor] : tensors)
    lines += fmt::format("'{}' of {}{}\n", name, tensor.dtype(), tensor.shape());
  return lines;
}

std::string contents_of(const Tensor& tensor) {
  Backend& backend = Runtime::on(tensor.device()).backend();
  std::string bytes(tensor.count() * size_of(tensor.dtype()), '\0');
  backend.copy_to_host(packed(backend, view::of(tensor), tensor.dtype()), bytes.data());
  return bytes;
}

Tensor with_contents(const Tensor& model, std::string_view bytes) {
  return from_host(bytes.data(), model.count(), model.shape(), {model.dtype(), Device()});
}

}  // namespace spool::detail
