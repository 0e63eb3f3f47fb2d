// The mean is sum(weight * gradient) / sum(weight), over the ranks. Terms are packed into buckets,
// last parameter first, and a bucket is sent as soon as the backward pass has finished with its
// parameters. So that nothing has to be known of the other ranks beforehand, the last bucket ends
// in a tally: the weight, the weighted loss, and for each parameter whether it has a gradient.

#include "spool/core/parallel/data_parallel.h"

#include <algorithm>

#include "spool/core/backend/run.h"
#include "spool/core/hash.h"
#include "spool/core/parallel/job.h"
#include "spool/core/runtime/observer.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tape/sparse_gradient.h"
#include "spool/core/tensor/view.h"

namespace spool {
namespace {

const Formula& weighing() {
  static const Formula formula = [](Value x, Value held, Value weight) {
    return select(weight > 0, (x + held) * weight, 0);
  };
  return formula;
}

const Formula& unweighing() {
  static const Formula formula = [](Value total, Value weight) { return total * (1 / weight); };
  return formula;
}

bool is_idle(const Operand& weight) {
  return weight.tensor() == nullptr && weight.number().real() == 0;
}

Tensor checked_weight(Backend& backend, const Operand& given, DType dtype) {
  static const Formula checked = [](Value weight) {
    require(weight >= 0, "DataParallel: a weight must be at least 0, not {}", weight);
    return weight;
  };
  const Tensor* tensor = given.tensor();
  if (tensor != nullptr && tensor->count() != 1)
    fail("DataParallel: the weight must have one element, not the shape {}", tensor->shape());
  const Tensor single = tensor != nullptr ? view::reshape(*tensor, {}) : Tensor();
  Tensor weight = backend.empty({}, dtype);
  run(backend, checked, {tensor != nullptr ? Operand(single) : given}, {weight});
  return weight;
}

Tensor checked_total(Backend& backend, const Tensor& given) {
  static const Formula checked = [](Value total) {
    require(total > 0, "DataParallel: the ranks' weights must have a positive sum, not {}", total);
    return total;
  };
  Tensor total = backend.empty_like(given);
  run(backend, checked, {given}, {total});
  return total;
}

/// One backward pass's exchange.
class Averaging {
 public:
  Averaging(detail::Job& job, const Parameters& parameters, std::int64_t bucket_bytes,
            const Tensor& loss, const Operand& weight)
      : job_(job),
        backend_(Runtime::on(loss.device()).backend()),
        loss_(view::reshape(loss, {})),
        is_idle_(is_idle(weight)) {
    std::int64_t room = 0;
    for (auto named = parameters.end(); named != parameters.begin();) {
      const Parameter& parameter = (--named)->parameter;
      if (parameter.is_frozen()) continue;
      const DType dtype = compute_dtype(parameter.dtype());
      if (room <= 0 || dtype != buckets_.back().dtype) {
        room = buckets_.empty() ? bucket_bytes / 16 : bucket_bytes;
        buckets_.push_back({dtype, shares_.size()});
      }
      shares_.push_back({*named, buckets_.size() - 1, buckets_.back().count});
      buckets_.back().count += parameter.count();
      buckets_.back().end = shares_.size();
      room -= parameter.count() * size_of(dtype);
    }
    if (buckets_.empty()) buckets_.push_back({DType::f32, 0});
    tally_start_ = buckets_.back().count;
    buckets_.back().count += first_flag + std::ssize(shares_);
    weight_ = checked_weight(backend_, weight, buckets_.back().dtype);
  }

  /// Sends the buckets that are ready, in the order that all ranks keep.
  void send_finished(detail::TapeContents& tape) {
    for (; terms_.size() < buckets_.size(); send()) {
      const Bucket& bucket = buckets_[terms_.size()];
      for (; packed_ < bucket.end; ++packed_) {
        Share& share = shares_[packed_];
        if (!tape.has_finished(share.named.parameter)) return;
        pack(share, tape.take_gradient(share.named.parameter));
      }
    }
  }

  /// Gives the parameters their means, and returns the loss's.
  Tensor finish() {
    job_.finish_sums(backend_, terms_, totals_);
    terms_.clear();
    const Tensor weight = checked_total(backend_, tallied(totals_.back(), weight_place));
    for (std::size_t n = 0; n < shares_.size(); ++n) hand_over(n, weight);
    Tensor mean = backend_.empty({}, loss_.dtype());
    run(backend_, unweighing(), {tallied(totals_.back(), loss_place), weight}, {mean});
    return mean;
  }

 private:
  static constexpr std::int64_t weight_place = 0;
  static constexpr std::int64_t loss_place = 1;
  static constexpr std::int64_t first_flag = 2;

  struct Bucket {
    DType dtype;
    std::size_t end;  // of its shares
    std::int64_t count = 0;
  };

  /// A parameter's place in a bucket.
  struct Share {
    NamedParameter named;
    std::size_t bucket;
    std::int64_t start;
    bool is_used = false;  // by this rank

    Tensor in(const Tensor& flat) const {
      const Parameter& parameter = named.parameter;
      return view::strided(flat, parameter.shape(), parameter.strides(), start);
    }
  };

  Tensor tallied(const Tensor& flat, std::int64_t place) const {
    return view::select(flat, 0, tally_start_ + place);
  }

  /// The bucket that is being filled.
  const Tensor& open_term() {
    const Bucket& bucket = buckets_[terms_.size()];
    if (!term_.defined()) term_ = backend_.empty({bucket.count}, bucket.dtype);
    return term_;
  }

  void pack(Share& share, const Tensor& gradient) {
    detail::ParameterState& held = detail::parameter_state(share.named.parameter);
    detail::make_dense(held.grad, held.grad_rows, share.named.parameter.shape());
    const auto or_zero = [](const Tensor& x) { return x.defined() ? Operand(x) : Operand(0); };
    const bool holds_one = held.grad.defined() && !held.grad_is_real.defined();
    share.is_used = !is_idle_ && (gradient.defined() || holds_one);
    run(backend_, weighing(), {or_zero(gradient), or_zero(held.grad), weight_},
        {share.in(open_term())});
  }

  void write_tally() {
    copy(backend_, weight_, tallied(open_term(), weight_place));
    run(backend_, weighing(), {loss_, 0, weight_}, {tallied(term_, loss_place)});
    copy(backend_, 1, view::slice(term_, 0, tally_start_ + first_flag, std::ssize(shares_)));
    for (std::int64_t n = 0; n < std::ssize(shares_); ++n) {
      if (!shares_[n].is_used) copy(backend_, 0, tallied(term_, first_flag + n));
    }
  }

  void send() {
    const std::size_t number = terms_.size();
    if (number + 1 == buckets_.size()) write_tally();
    std::uint64_t names = 0;  // so that ranks which have frozen different ones are out of step
    for (std::size_t n = number == 0 ? 0 : buckets_[number - 1].end; n < packed_; ++n) {
      for (const char letter : shares_[n].named.name) names = detail::mix(names, letter);
    }
    totals_.push_back(backend_.empty(term_.shape(), term_.dtype()));
    job_.start_sum(
        backend_,
        fmt::format("averaging bucket {} of the gradients ({} numbers, names hashed to {:x})",
                    number, term_.count(), names >> 40),
        term_, totals_.back());
    terms_.push_back(std::exchange(term_, Tensor()));
  }

  // A parameter that no rank has used must stay as it is, as it would in one process. Where the
  // host cannot see that without waiting, the optimizer is told on the device.
  void hand_over(std::size_t n, const Tensor& weight) {
    static const Formula is_positive = [](Value users) { return users > 0; };
    const Share& share = shares_[n];
    const Parameter& parameter = share.named.parameter;
    Tensor is_real;
    if (!share.is_used) {
      const Tensor users = tallied(totals_.back(), first_flag + static_cast<std::int64_t>(n));
      if (!backend_.device().is_host() || detail::is_work_deferred()) {
        is_real = backend_.empty({}, DType::boolean);
        run(backend_, is_positive, {users}, {is_real});
      } else if (users.item() == 0) {
        return parameter.clear_grad();
      }
    }
    Tensor mean = backend_.empty_like(parameter);
    run(backend_, unweighing(), {share.in(totals_[share.bucket]), weight}, {mean});
    detail::ParameterState& state = detail::parameter_state(parameter);
    state.grad = std::move(mean);
    state.grad_is_real = std::move(is_real);
  }

  detail::Job& job_;
  Backend& backend_;
  Tensor loss_;
  bool is_idle_;
  Tensor weight_;
  std::vector<Share> shares_;
  std::vector<Bucket> buckets_;
  std::int64_t tally_start_ = 0;

  std::size_t packed_ = 0;  // shares
  Tensor term_;
  std::vector<Tensor> terms_;  // of the buckets that were sent
  std::vector<Tensor> totals_;
};

}  // namespace

DataParallel::DataParallel(const Ranks& ranks, Parameters parameters, TensorMap state,
                           const DataParallelOptions& options)
    : ranks_(ranks), parameters_(std::move(parameters)), options_(options) {
  if (parameters_.size() == 0) fail("DataParallel: the model has no parameters");
  if (options.bucket_bytes < 1)
    fail("DataParallel: bucket_bytes must be at least 1, not {}", options.bucket_bytes);
  const Device device = parameters_.begin()->parameter.device();
  std::string lines;
  for (const auto& [name, parameter] : parameters_) {
    if (parameter.device() != device) {
      fail("DataParallel: '{}' is on {}, and the parameters before it on {}", name,
           parameter.device(), device);
    }
    state.try_emplace(name, parameter);
    lines += fmt::format("the {}parameter '{}' on {} with strides {}\n",
                         parameter.is_frozen() ? "frozen " : "", name, device.backend(),
                         parameter.strides());
  }
  detail::Job* job = detail::job_of(ranks);
  if (job == nullptr) return;
  job->agree("setting up a model",
             fmt::format("{}{}buckets of {} bytes\n", detail::describe_each(state), lines,
                         options.bucket_bytes));
  ranks.broadcast(state);
  job->separate_random_streams(device);
}

Tensor DataParallel::backward(Tape& tape, const Tensor& loss, const Operand& weight) const {
  detail::Job* job = detail::job_of(ranks_);
  if (loss.count() != 1)
    fail("DataParallel: the loss must have one element, not the shape {}", loss.shape());
  if (job == nullptr) {
    // A mistake should show before the program gets to a cluster.
    Backend& backend = Runtime::on(loss.device()).backend();
    checked_total(backend, checked_weight(backend, weight, DType::f32));
    tape.backward(loss);
    return view::reshape(loss, {});
  }
  Averaging averaging(*job, parameters_, options_.bucket_bytes, loss, weight);
  detail::TapeContents& contents = detail::contents_of(tape);
  const std::function<void()> send = [&] { averaging.send_finished(contents); };
  const detail::Scope<const std::function<void()>*> listening(contents.listener, &send);
  is_idle(weight) && !contents.follows(loss) ? tape.backward({}, {}) : tape.backward(loss);
  return averaging.finish();
}

}  // namespace spool
