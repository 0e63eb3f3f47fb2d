#pragma once

// Reverse mode below the layers. A tape cannot differentiate a backward pass, because that is made
// of operations and not of layers. A trail writes down both, and going back over it issues only
// operations again, which a trail further out may write down in turn.

#include <unordered_map>
#include <variant>

#include "spool/core/transforms/formula_adjoints.h"
#include "spool/core/transforms/level.h"
#include "spool/core/transforms/shadows.h"

namespace spool::detail {

struct OperationStep {
  struct Input {
    Place place;
    Tensor value;  // has data if going back may need it
    std::uint64_t version = 0;
    std::optional<Scalar> number{};
  };
  struct Output {
    Place place;
    bool depends = false;  // on a followed input
    bool is_new = false;   // the buffer begins here
    bool erases = false;   // it overwrites part of an older buffer
  };

  Operation operation;  // a formula's pointers are null, and the next two stand for them
  std::shared_ptr<FormulaAdjoints> adjoints{};
  Shape shape{};
  std::vector<Input> inputs{};
  std::vector<Output> outputs{};
};

struct RuleStep {
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  decltype(Rule::pull_back) pull_back;
};

struct Trail {
  /// Takes the gradients in `shadows` back to the buffers that were followed from the start.
  void pull_back(Shadows& shadows) const;

  std::vector<FollowedBuffer> buffers;
  std::vector<std::variant<OperationStep, RuleStep>> steps;
  /// What depends on the followed tensors is linear in them, and is written down but not computed.
  bool is_linear = false;
};

/// Adds the terms that `dy`, the gradients of the step's outputs, give to those of its inputs.
void add_input_gradients(const OperationStep& step, std::span<const Tensor> dy, Shadows& shadows,
                         bool is_linear);

[[noreturn]] void refuse_nonlinear_backward();

/// Writes a trail of all that depends on some tensors.
class TrailLevel : public Level {
 public:
  explicit TrailLevel(Trail& trail) : trail_(trail) {}

  /// Follows a storage that nothing else refers to.
  Place follow(const Tensor& x);
  Place place_of(const Tensor& x) const;

 protected:
  bool follows(const Tensor& x) const final { return buffer_of(x) >= 0; }

 private:
  /// A storage is not held, so that its memory is freed. Its serial tells it from a later one.
  struct Identity {
    const Storage* storage;
    std::uint64_t serial;
  };

  void transform(Backend& below, const Operation& operation, Inputs inputs, Outputs outputs) final;
  Mark mark() const final { return {trail_.steps.size(), trail_.buffers.size()}; }
  void take_rule(const Mark& start, Rule& rule) final;

  int buffer_of(const Tensor& x) const;
  bool runs_default_form(Backend& below, const Operation& operation, Inputs inputs,
                         Outputs outputs);
  OperationStep& begin_step(const Operation& operation, Inputs inputs, unsigned followed);
  void hold(const Tensor& value, OperationStep& step, std::size_t input);
  void save_held_values(Backend& below, const Tensor& written);
  OperationStep::Output note_write(const Destination& output, bool depends, int first_new_buffer);

  Trail& trail_;
  std::unordered_map<const Storage*, int> buffers_;
  std::vector<Identity> identities_;  // of each buffer
  /// The steps, and their inputs, that hold a value in each storage.
  std::unordered_map<const Storage*, std::vector<std::pair<std::size_t, std::size_t>>> holders_;
};

}  // namespace spool::detail
