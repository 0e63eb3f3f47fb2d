// log_probs [T, N, C], targets [N, S], input_lengths, target_lengths [N] -> output [], or [N]
//
// A target gets blanks around and between its labels, which makes 2 S + 1 states. After each step,
// alpha is the log-probability of all paths that end in a state. A path stays, moves on by one, or
// skips a blank between two different labels.

#include <limits>

#include "spool/layers/indexing.h"
#include "spool/layers/loss/terms.h"

namespace spool {
namespace {

constexpr double impossible = -std::numeric_limits<double>::infinity();

/// `x` [N, states], with each row moved on by `count` and `filling` before it.
Tensor moved_on(const Tensor& x, std::int64_t count, Scalar filling) {
  return slice(pad(x, {.before = count, .value = filling}), {.axis = 1, .end = x.size(1)});
}

/// [N, 2 S + 1]: the class of each state. What lies beyond a target's length may be anything.
Tensor states_of(const Tensor& targets, const Tensor& lengths, std::int64_t blank) {
  const Tensor is_label = detail::positions(targets.size(1), targets) < lengths;
  const Tensor zero = detail::named("a target must not hold the blank", [&] {
    return detail::index_below(1, cast(is_label & (targets == blank), DType::i64));
  });
  const Tensor labels = unsqueeze(where(is_label, targets + zero, blank), 2);
  return pad(flatten(pad(labels, {.before = 1, .value = blank}), 1), {.after = 1, .value = blank});
}

Tensor ctc_terms(const Tensor& log_probs, const Tensor& states, const Tensor& steps,
                 const Tensor& lengths) {
  const Shape all_steps = states.shape().inserted(0, log_probs.size(0));
  const Tensor emissions = detail::widened(gather(log_probs, 2, broadcast_to(states, all_steps)));
  const Tensor may_skip = states != moved_on(states, 2, -1);
  const Tensor state = broadcast_to(detail::positions(states.size(1), states), states.shape());
  // Before the first step all is in the first blank, from which a path may stay or move on.
  Tensor alpha = where(state == 0, zeros({}, options_of(emissions)), impossible);
  for (std::int64_t t = 0; t < log_probs.size(0); ++t) {
    const Tensor skipping = where(may_skip, moved_on(alpha, 2, impossible), impossible);
    const Tensor arrived =
        logsumexp(stack({alpha, moved_on(alpha, 1, impossible), skipping}), {.axis = 0});
    alpha = where(steps > t, arrived + select(emissions, 0, t), alpha);
  }
  const Tensor is_last = (state == 2 * lengths) | (state == 2 * lengths - 1);
  return -logsumexp(where(is_last, alpha, impossible), {.axis = 1});
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options) {
  return detail::named("ctc_loss", [&] {
    detail::expect_floating(log_probs);
    if (log_probs.rank() != 3 || targets.rank() != 2 || targets.size(0) != log_probs.size(1) ||
        !is_integer(targets.dtype())) {
      fail("log_probs must be [T, N, C] and targets [N, S] integers, not {} and {}{}",
           log_probs.shape(), targets.dtype(), targets.shape());
    }
    if (options.blank < 0 || options.blank >= log_probs.size(2))
      fail("blank {} is not one of the {} classes", options.blank, log_probs.size(2));
    const auto checked = [&](std::string_view name, const Tensor& lengths, std::int64_t most) {
      return detail::named(name, [&] {
        if (lengths.shape() != Shape{targets.size(0)})
          fail("it must be [{}], not {}", targets.size(0), lengths.shape());
        return unsqueeze(detail::index_below(most + 1, lengths), 1);
      });
    };
    const Tensor steps = checked("input_lengths", input_lengths, log_probs.size(0));
    const Tensor lengths = checked("target_lengths", target_lengths, targets.size(1));
    Tensor terms = ctc_terms(log_probs, states_of(targets, lengths, options.blank), steps, lengths);
    if (options.zero_infinity) terms = where(isinf(terms), 0, terms);
    if (options.reduction == Reduction::mean) terms = terms / maximum(squeeze(lengths, 1), 1);
    return detail::reduced(terms, options.reduction, log_probs.dtype());
  });
}

}  // namespace spool
