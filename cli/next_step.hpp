// What a tune tells the user to type next.
#pragma once

#include "cli/command_line.hpp"
#include "tuning/tune.hpp"

namespace mla::cli {

// Empty where the advice on an engine has already given its commands.
std::string next_step_text(const TuneResult& result, const TuneOptions& options, const Store& store,
                           const std::string& database, const Invocation& invocation);

// --db, unless that is the default.
std::vector<std::string> database_options(const std::string& database);

}  // namespace mla::cli
