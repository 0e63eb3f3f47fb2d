// The function runs under an observer that turns each backend operation into ONNX's operators, so
// no layer needs to know of ONNX. For an open batch it runs at several sizes, and the graphs are
// compared.

#include <algorithm>

#include "spool/core/files/atomic_file.h"
#include "spool/core/files/onnx.h"
#include "spool/core/files/onnx/comparing.h"
#include "spool/core/files/onnx/model_file.h"
#include "spool/core/files/onnx/open_batch.h"
#include "spool/core/files/onnx/trace.h"
#include "spool/core/files/utf8.h"
#include "spool/core/runtime/bypass.h"
#include "spool/core/runtime/observer.h"
#include "spool/core/tape/tape.h"

namespace spool::detail::onnx {
namespace {

/// The graphs also differ where a size of the batch happens to be another of the model's sizes, so
/// there are two tries. Each has a small, an odd and an even size, to show a limit or a rounding.
constexpr std::array<BatchSizes, 2> tried_sizes = {{{3, 13, 17, 22}, {2, 11, 19, 26}}};

struct Subject {
  const TensorFunction& function;
  std::span<const Tensor> examples;
  const TensorMap& weights;

  Trace trace_examples() const {
    std::vector<Tensor> inputs;
    for (const Tensor& x : examples) {
      if (!x.has_data()) fail("example {} has no values", inputs.size());
      inputs.emplace_back(empty(x.shape(), options_of(x))).assign(x);
    }
    return trace(function, inputs, weights, Run::real);
  }

  /// The first call may differ from the later ones, as when it fills a table for them.
  Trace trace_until_steady() const {
    Trace last = trace_examples();
    for (int repeat = 0; repeat < 2; ++repeat) {
      const Trace before = std::exchange(last, trace_examples());
      if (are_equal(before.graph, last.graph)) return last;
    }
    fail(
        "the function changes from call to call, and an ONNX model has no state; let it take what "
        "changes as an input");
  }

  Trace trace_batch(std::int64_t size) const {
    std::vector<Tensor> inputs;
    for (const Tensor& x : examples)
      inputs.push_back(empty(x.rank() > 0 ? x.shape().with(0, size) : Shape(), options_of(x)));
    try {
      return trace(function, inputs, weights, Run::dry);
    } catch (const Error& error) {
      fail("a batch of {} fails: {}", size, error.what());
    }
  }

  /// Axis 0 of the examples.
  std::int64_t example_size() const {
    std::int64_t size = unknown;
    for (const Tensor& x : examples) {
      if (x.rank() == 0) continue;
      if (size != unknown && x.size(0) != size)
        fail("the examples have both {} and {} on axis 0", size, x.size(0));
      size = x.size(0);
    }
    if (size == unknown) fail("no example has an axis");
    return size;
  }
};

void check_same_layers(const Trace& a, std::int64_t size_a, const Trace& b, std::int64_t size_b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a.layers, b.layers);
  if (in_a == a.layers.end() && in_b == b.layers.end()) return;
  fail("a batch of {} calls {} where one of {} calls {}", size_a,
       in_a != a.layers.end() ? *in_a : "no layer", size_b,
       in_b != b.layers.end() ? *in_b : "no layer");
}

// A batch of 1 has other strides and fewer copies, so its graph cannot be compared. The same goes
// for the examples, whose size may be any of the model's own.
Graph open_batch(const Subject& subject, const Trace& of_examples) try {
  const std::int64_t example_size = subject.example_size();
  const Trace of_one = subject.trace_batch(1);
  std::string refusal;
  for (BatchSizes sizes : tried_sizes) {
    // A limit that the examples are beyond must show too.
    if (example_size > sizes.back()) sizes.back() += example_size / 2 * 2;
    std::vector<Trace> traces;
    for (const std::int64_t size : sizes) {
      const Trace& traced = traces.emplace_back(subject.trace_batch(size));
      check_same_layers(traced, size, of_one, 1);
      check_same_layers(traced, size, of_examples, example_size);
    }
    try {
      Graph graph = with_open_batch(traces, sizes);
      check_same_rules(traces, sizes, of_one, 1);
      check_same_rules(traces, sizes, of_examples, example_size);
      return graph;
    } catch (const Error& error) {
      refusal = error.what();
    }
  }
  fail("{}", refusal);
} catch (const Error& error) {
  fail("the batch cannot be open: {}", error.what());
}

/// Adds the names of the inputs, or of the outputs.
void add_names(std::vector<std::string>& names, const std::vector<std::string>& given,
               std::size_t count, std::string_view kind) {
  if (!given.empty() && given.size() != count)
    fail("{}_names has {} name(s) for {} {}(s)", kind, given.size(), count, kind);
  for (std::size_t n = 0; n < count; ++n) {
    std::string name = count == 1 ? std::string(kind) : fmt::format("{}_{}", kind, n);
    if (!given.empty()) name = given[n];
    if (name.empty()) fail("the name of {} {} is empty", kind, n);
    if (as_utf8(name) != name) fail("the name of {} {} is not UTF-8", kind, n);
    if (std::ranges::count(names, name) > 0) fail("two inputs or outputs are called '{}'", name);
    names.push_back(name);
  }
}

std::string model_of(const Subject& subject, const OnnxOptions& options) {
  if (is_work_deferred() || find_transform() != nullptr)
    fail("that cannot be done within a replayed body, grad, vmap or one of their relatives");
  const Bypass bypass;  // a `FiniteCheck` must not see the dry runs
  const PauseRecording pause;
  const ModeScope mode(Mode::test);
  const Trace traced = subject.trace_until_steady();
  std::vector<std::string> names;
  add_names(names, options.input_names, subject.examples.size(), "input");
  add_names(names, options.output_names, traced.graph.outputs.size(), "output");
  return encode_model(options.open_batch ? open_batch(subject, traced) : traced.graph, names);
}

}  // namespace
}  // namespace spool::detail::onnx

void spool::detail::export_onnx(const Path& path, const TensorFunction& function,
                                std::span<const Tensor> examples, const OnnxOptions& options,
                                const TensorMap& state) {
  AtomicFile file(path.string());
  std::string bytes;
  try {
    bytes = onnx::model_of({function, examples, options.weights.empty() ? state : options.weights},
                           options);
  } catch (const Error& error) {
    fail("cannot export {}: {}", path.string(), error.what());
  }
  file.write(bytes);
  file.commit();
}
