#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "mla/types.h"

namespace mla {

// The one exception type. Its status becomes a return code at the C boundary and an exit code in the CLI.
class Error : public std::runtime_error {
 public:
  Error(mla_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  mla_status status() const { return status_; }

 private:
  mla_status status_;
};

template <typename... Args>
[[noreturn]] void fail(mla_status status, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(status, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(MLA_ERROR_INVALID_ARGUMENT, format, std::forward<Args>(args)...);
}

// Runs `body` behind a C function, which must not throw. `report` receives the message of a failure.
template <typename Body, typename Report>
mla_status catch_errors(Body&& body, Report&& report) noexcept {
  try {
    body();
    return MLA_OK;
  } catch (const Error& error) {
    report(error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    report("out of host memory");
    return MLA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    report(error.what());
    return MLA_ERROR_INTERNAL;
  }
}

}  // namespace mla
