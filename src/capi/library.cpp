// What belongs to no handle: errors, memory, versions, notices and the self-test.

#include <nlohmann/json.hpp>

#include "capi/boundary.h"
#include "lockstep/log.h"
#include "lockstep/version.h"
#include "os/wake.h"
#include "protocol/reports.h"
#include "text/utf8_gate.h"

using namespace lockstep;
using namespace lockstep::capi;

static_assert(static_cast<int>(LogLevel::debug) == LOCKSTEP_LOG_DEBUG &&
              static_cast<int>(LogLevel::info) == LOCKSTEP_LOG_INFO &&
              static_cast<int>(LogLevel::warning) == LOCKSTEP_LOG_WARNING);

lockstep_status lockstep_last_status() { return last_failure().status; }

const char* lockstep_last_error() { return last_failure().message; }

const char* lockstep_last_error_kind() { return last_failure().kind; }

void lockstep_set_error(const char* message) {
  record_failure(LOCKSTEP_EXCEPTION, "invalid_argument", message != nullptr ? message : "");
}

void lockstep_free(void* memory) { FreeMemory()(memory); }

const char* lockstep_version() { return version().data(); }  // a literal, so it has a NUL

int32_t lockstep_abi_version() { return LOCKSTEP_ABI_VERSION; }

lockstep_status lockstep_selftest(int32_t* passed, char** json) {
  clear_outputs(passed, json);
  return guard([&] {
    required(passed, "passed");
    const Selftest result = selftest();
    if (json != nullptr) give(dump_json(protocol::selftest_json(result)), json);
    *passed = result.passed() ? 1 : 0;
  });
}

lockstep_status lockstep_set_log(lockstep_log_fn log, void* user) {
  return guard([&] {
    if (log == nullptr) return set_log_handler({});
    set_log_handler([=](LogLevel level, std::string_view message) {
      const std::string valid = text::to_valid_utf8(message);
      const CallbackScope scope;
      log(user, static_cast<int32_t>(level), valid.c_str());
    });
  });
}

void lockstep_wake_descriptor(void* user) {
  wake_descriptor(reinterpret_cast<std::intptr_t>(user));
}
