#pragma once

#include "leaderboard/attempt.hpp"

namespace mla {

inline constexpr const char* kPythonEntry = "python";

// What the user submits.
struct Entry {
  std::filesystem::path path;
  std::string name;  // a plugin's kernels go by their own names
  std::string kind;  // kPythonEntry, "source" or "plugin"
  std::string hash;
  bool ready_made = false;
};

// A file, or where there is none a provider's name or "pytorch". Anything else is bad input.
Entry find_entry(const std::string& given);

struct SubmitOptions {
  AttemptOptions attempt;
  std::string name;  // instead of the entry's own
  std::string author;
  std::vector<EntryRecord> accepted;  // earlier, whose names a default name must not take
  std::string python;
  std::vector<std::string> kernel_patterns;
  std::vector<std::string> compiler_flags;
  std::optional<int64_t> memory_limit_bytes;  // by default most of what is free
  std::function<void(const std::string&)> note = [](auto&&) {};
};

struct Submission {
  std::vector<Attempt> attempts;  // one for each kernel
  std::filesystem::path plugin;   // what libmla can load; empty for a Python entry

  bool accepted() const { return std::ranges::all_of(attempts, &Attempt::accepted); }
};

// Rejects a suite that the entry's kind cannot express.
void check_suite_suits(const Entry& entry, const Suite& suite);

// An entry's faults are part of the result. Only the machine's and the user's are thrown.
Submission submit(WorkerPool& pool, const Entry& entry, const Suite& suite, const SubmitOptions& options);

// Stores the attempt in a run of its own, and returns how many routes its kernel then has.
size_t store_attempt(Store& store, Series series, const std::string& command, const Suite& suite,
                     const Attempt& attempt);

}  // namespace mla
