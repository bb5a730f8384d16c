// What git knows in the working folder. Each is empty where it does not say, or is not installed.
#pragma once

#include <string>

namespace mla {

// 12 digits of HEAD, and "-dirty" if a tracked file has changed since.
const std::string& source_commit();

std::string git_user_name();

}  // namespace mla
