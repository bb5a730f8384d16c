#include "cli/commands.hpp"

int main(int count, char** values) {
  using namespace mla::cli;
  return run_main(count, values, [](std::vector<std::string> words) {
    const std::vector<Command> commands{
        tune_command(),  // The first is what runs when none is named.
        shapes_command(), devices_command(), kernels_command(),     check_command(),   route_command(),
        export_command(), replay_command(),  memory_command(),      merge_command(),   compare_command(),
        report_command(), submit_command(),  leaderboard_command(), profile_command(),
    };
    return run_command(commands, std::move(words));
  });
}
