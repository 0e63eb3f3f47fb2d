#include "spool/core/runtime/observer.h"

namespace spool::detail {
namespace {

Backend& routed_from(Observer* observer, Backend& backend) {
  return observer == nullptr ? backend : observer->route(routed_from(observer->next(), backend));
}

}  // namespace

Backend& routed_by_observers(Backend& backend) {
  return Interceptor::of(backend) != nullptr ? backend : routed_from(Observer::first(), backend);
}

Backend& OperationObserver::route(Backend& backend) {
  for (Relay& relay : relays_) {
    if (&relay.below() == &backend) return relay;
  }
  return relays_.emplace_back(backend, *this);
}

bool is_work_deferred() {
  const Observer* observer = Observer::first();
  while (observer != nullptr && !observer->defers_work()) observer = observer->next();
  return observer != nullptr;
}

Observer* find_transform(Observer* observer) {
  while (observer != nullptr && !observer->is_transform()) observer = observer->next();
  return observer;
}

void refuse_if_deferred(std::string_view refusal) {
  for (Observer* observer = Observer::first(); observer != nullptr; observer = observer->next())
    observer->before_host_work(refusal);
}

}  // namespace spool::detail
