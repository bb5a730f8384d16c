// What the two schedules ask of a GPU backend. For its `Path` and its `Launch::Pipeline` of further
// parameters, it defines check_device, check_pipeline and row_tiles (the CTAs of one lane), and a class
// Launch:
//
//   kFlags, kMostCtas, prepare(path, device), lanes_per_cta(pipeline)
//   Launch(path, config, pipeline, shape, workspace)    with a null workspace it only knows its sizes
//   workspace_size()
//   plan(EvenSplits or PlanShape, sequences, stream)
//   run(sequences, tensors, stream)
#pragma once

namespace mla {

// Lanes and slots count once for all row tiles.
struct LaunchShape {
  int lanes;
  int plan_entries;
  int slots;         // 0 if nothing is split
  int even_splits;   // 0 for a work plan
  int usual_splits;  // may shape the merge, and so the last bits
};

}  // namespace mla
