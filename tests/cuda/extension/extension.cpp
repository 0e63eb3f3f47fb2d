#include <spool/spool.h>

extern "C" double sum_on_cuda() {
  const spool::RuntimeScope scope(spool::Runtime::on("cuda"));
  return spool::sum(spool::ones({3})).item();
}
