// Each command has a file of its own, which declares its options, calls and prints.
#pragma once

#include "cli/support.hpp"

namespace mla::cli {

Command tune_command();
Command shapes_command();
Command devices_command();
Command kernels_command();
Command check_command();
Command profile_command();
Command route_command();
Command export_command();
Command replay_command();
Command memory_command();
Command merge_command();
Command compare_command();
Command report_command();
Command submit_command();
Command leaderboard_command();

}  // namespace mla::cli
