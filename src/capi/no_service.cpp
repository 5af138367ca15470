// Takes the place of service.cpp in a library that is built without the server's routes. The
// functions still exist, so that a program or a binding links with either library.

#include "capi/boundary.h"

using namespace lockstep;
using namespace lockstep::capi;

namespace {

lockstep_status refuse_without_routes() {
  return guard_reentrant([] {
    fail(ErrorKind::unsupported,
         "this library was built with LOCKSTEP_ROUTES=OFF, so it has no services or exchanges");
  });
}

}  // namespace

lockstep_service* lockstep_service_create(lockstep_engine* /*engine*/,
                                          lockstep_embedder* /*embedder*/,
                                          lockstep_embedder* /*reranker*/,
                                          const char* /*options*/) {
  refuse_without_routes();
  return nullptr;
}

void lockstep_service_free(lockstep_service* /*service*/) {}

lockstep_exchange* lockstep_exchange_start(lockstep_service* /*service*/, const char* /*method*/,
                                           const char* /*path*/, const char* /*body*/,
                                           size_t /*body_size*/, const char* /*options*/) {
  refuse_without_routes();
  return nullptr;
}

void lockstep_exchange_free(lockstep_exchange* /*exchange*/) {}

lockstep_status lockstep_exchange_head(lockstep_exchange* /*exchange*/, int32_t /*timeout_ms*/,
                                       char** json) {
  clear_outputs(json);
  return refuse_without_routes();
}

lockstep_status lockstep_exchange_next(lockstep_exchange* /*exchange*/, int32_t /*timeout_ms*/,
                                       char** data, size_t* size) {
  clear_outputs(data, size);
  return refuse_without_routes();
}

lockstep_status lockstep_exchange_on_ready(lockstep_exchange* /*exchange*/,
                                           lockstep_wake_fn /*wake*/, void* /*user*/) {
  return refuse_without_routes();
}

lockstep_status lockstep_exchange_cancel(lockstep_exchange* /*exchange*/) {
  return refuse_without_routes();
}
