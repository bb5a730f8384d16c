#include <array>
#include <cstdio>

#include "dispatch/api/boundary.hpp"
#include "kernels/loaded_plugins.hpp"
#include "public_headers.hpp"
#include "spec/fields.hpp"

namespace {

// A fixed buffer, since the failure to report may be a lack of memory.
thread_local std::array<char, 1024> last_error{};

}  // namespace

void mla::api::remember_error(const char* message) noexcept {
  static_cast<void>(std::snprintf(last_error.data(), last_error.size(), "%s", message));
}

int32_t mla_api_version() { return MLA_API_VERSION; }
const char* mla_release() { return MLA_RELEASE; }
const char* mla_spec() {
  static const std::string text = [] {
    mla::Json spec = mla::spec_json();
    spec["headers"] = kPublicHeaders;
    return mla::json_text(spec);
  }();
  return text.c_str();
}

const char* mla_last_error() { return last_error.data(); }

mla_status mla_load_plugin(const char* path) {
  return mla::api::guarded([&] { mla::keep_plugin(&mla::api::required(path, "path")); });
}
