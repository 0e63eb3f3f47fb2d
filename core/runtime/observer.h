#pragma once

#include <list>

#include "spool/core/backend/interceptor.h"
#include "spool/core/runtime/thread_state.h"

namespace spool::detail {

class LayerCall;
struct Node;
struct ParameterState;

/// While it lives, the engine tells it what happens on this thread. This is how lower folders reach
/// the tools above them, such as replay, `FiniteCheck` and `ShapeSolver`. Observers nest, and the
/// innermost hears first.
class Observer {
 public:
  Observer() : scope_(thread_state.observer, this) {}
  virtual ~Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  static Observer* first() { return innermost(thread_state.observer); }
  Observer* next() const { return innermost(scope_.outer()); }

  /// Where calls meant for `backend` go. The observers outside have routed it already.
  virtual Backend& route(Backend& backend) { return backend; }
  /// Whether backend calls are put off until later, so that tensors have no values yet.
  virtual bool defers_work() const { return false; }
  /// False if it answers every layer call itself, with tensors that have no data.
  virtual bool lets_layers_run() const { return true; }
  /// True for a level of `grad`, `vmap` or one of their relatives.
  virtual bool is_transform() const { return false; }
  /// Whether it differentiates by this very handle, so that only layers may read it.
  virtual bool stands_in_for(const Tensor& /*tensor*/) const { return false; }
  /// The caller is about to do something that needs those values now, and has this error ready.
  virtual void before_host_work(std::string_view /*refusal*/) {}
  /// The state to use in place of the parameter's own, or null.
  virtual ParameterState* state_for(const Tensor& /*parameter*/) { return nullptr; }

  /// True if it has seen to the call: by filling the outputs, or around `LayerCall::proceed`.
  virtual bool take_call(LayerCall& /*call*/) { return false; }
  /// True if it has seen to `TapeContents::backward`.
  virtual bool take_backward(TapeContents& /*tape*/, std::span<const Tensor> /*outputs*/,
                             std::span<const Tensor> /*gradients*/) {
    return false;
  }
  /// A node's backward pass has run.
  virtual void after_backward(const Node& /*node*/) {}
  virtual void before_watching(TapeContents& /*tape*/, const Tensor& /*tensor*/) {}
  /// The caller is about to read or change the tape's nodes directly.
  virtual void before_opening(TapeContents& /*tape*/) {}

 private:
  Scope<Observer*> scope_;
};

/// An observer that puts an interceptor in front of each backend that is used.
class OperationObserver : public Observer {
 public:
  Backend& route(Backend& backend) final;

 private:
  class Relay final : public Interceptor {
   public:
    Relay(Backend& below, OperationObserver& owner) : Interceptor(below), owner_(owner) {}
    void handle(const Operation& operation, Inputs inputs, Outputs outputs) override {
      owner_.handle(below(), operation, inputs, outputs);
    }

   private:
    OperationObserver& owner_;
  };

  virtual void handle(Backend& below, const Operation& operation, Inputs inputs,
                      Outputs outputs) = 0;

  std::list<Relay> relays_;
};

/// Whether a replayed body is running on this thread.
bool is_work_deferred();

/// The first observer from `observer` outward that `is_transform`, or null.
Observer* find_transform(Observer* observer = Observer::first());

/// Within a replayed body, throws `refusal`, and makes the replayed call fail even if the body
/// catches that.
void refuse_if_deferred(std::string_view refusal);

}  // namespace spool::detail
