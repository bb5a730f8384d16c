#include "base/shared_library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace mla {

SharedLibrary::SharedLibrary(std::initializer_list<std::string> names) {
  std::string first_reason;
  for (const std::string& name : names) {
    handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      name_ = name;
      return;
    }
    if (first_reason.empty()) first_reason = dlerror();
  }
  fail(MLA_ERROR_UNSUPPORTED, "cannot load {}", first_reason);
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(MLA_ERROR_UNSUPPORTED, "{} does not export {}", name_, name);
  return address;
}

}  // namespace mla
