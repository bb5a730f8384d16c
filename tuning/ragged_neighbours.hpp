// A ragged shape is one draw of lengths, and close candidates change places from one draw to the next. A
// route serves other draws, so it is chosen with the luck of its own taken out.
#pragma once

#include "tuning/candidate_record.hpp"

namespace mla {

// The factor on a candidate's time when a route is chosen. Even splits depend on the draw the most, so only a
// clear lead of theirs counts.
double handicap(const Problem& problem, const Candidate& candidate);

// The measured shapes of one grid. A ragged one is judged together with those within a factor of two in
// batch and in batch x kv_len, and any other alone.
class RaggedNeighbours {
 public:
  // Both must outlive this, and the records need a finalist.
  struct Measured {
    const Problem* problem;
    const std::vector<CandidateRecord>* records;
  };

  explicit RaggedNeighbours(const std::vector<Measured>& grid);

  // The geomean of the record's slowdowns there and nearby. It is infinite for one that is no finalist, or
  // that is far behind at the point itself.
  double slowdown(Point point, const CandidateRecord& record) const;

  // The nearby winners that could be routed at the point if they were finalists there.
  std::vector<Candidate> challengers(Point point) const;

 private:
  struct Shape : Measured {
    const CandidateRecord* winner;  // with the handicap
    double winner_us;
    double limit_us;  // of a candidate that may be routed
  };

  std::vector<const Shape*> around(Point point) const;

  std::map<Point, Shape> shapes_;
  std::vector<int32_t> batches_;                     // ascending
  std::map<int32_t, std::vector<int32_t>> lengths_;  // at each batch, ascending
};

}  // namespace mla
