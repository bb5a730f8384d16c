// What `submit` prints.
#pragma once

#include "leaderboard/boards.hpp"
#include "leaderboard/submit.hpp"

namespace mla {

// `leaderboard` already holds the submission.
Json submission_json(const Submission& submission, const Leaderboard& leaderboard);
std::string submission_text(const Submission& submission, const Leaderboard& leaderboard);

}  // namespace mla
