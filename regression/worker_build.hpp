#pragma once

#include "regression/paired.hpp"

namespace mla {

struct BuildOptions {
  PoolOptions pool;
  BenchOptions bench;
  std::vector<std::string> kernel_patterns;
  std::shared_ptr<const RoutingTable> table;
};

// A build that is a file: an mla-tune program, whose workers then run its kernels, or a plugin (*.so).
//
// It offers the table's routes. Without a table it offers the kernels that the options or the suite name, or
// the plugin's own; or else what libmla would run.
class WorkerBuild final : public Build {
 public:
  WorkerBuild(std::filesystem::path file, const Suite& suite, BuildOptions options);

  Recording heading() const override;
  CandidateList candidate_list(size_t problem) override;
  Bench& bench(size_t problem) override;
  void restart() override;

  // Rejects a table that lacks some of the suite, or that would leave a plugin's own kernels untimed.
  void check_table(const std::string& table_file) const;

  const std::vector<KernelInfo>& kernels() const { return pool_.kernels(); }

 private:
  std::filesystem::path file_;
  const Suite& suite_;
  BuildOptions options_;
  WorkerPool pool_;
  std::map<size_t, WorkerBench> benches_;  // They keep their references from round to round.
};

}  // namespace mla
