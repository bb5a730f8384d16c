#pragma once

#include <initializer_list>
#include <string>

namespace mla {

// A library opened at run time. It is never closed: vendor libraries keep threads and exit handlers.
class SharedLibrary {
 public:
  // Opens the first name that loads, or throws MLA_ERROR_UNSUPPORTED with the loader's reason.
  explicit SharedLibrary(std::initializer_list<std::string> names);

  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace mla
