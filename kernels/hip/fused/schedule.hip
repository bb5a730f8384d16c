// What runs before and after the attention kernel: the two planners, and the merge of splits.
#include "kernels/hip/device/numbers.hpp"
#include "kernels/hip/fused/arguments.hpp"

namespace mla::hip::MLA_GFX {

// Only a run has the lists of blocks, so they are taken to be as long as they usually are.
MLA_DEVICE int planned_length(const PlanArguments& args, const Sequence& stored) {
  const mla_geometry& geometry = args.geometry;
  if (geometry.op == MLA_OP_INDEXER) return keys_to_score(geometry, stored.kv_len);
  if (geometry.index_block > 0) return lesser(stored.kv_len, geometry.topk);
  return mask_of(geometry, args.sequences, stored).of_any().count();
}

MLA_DEVICE Sequence planned_sequence(const PlanArguments& args, int index) {
  if (!args.is_sparse) {
    const Sequence stored = read_sequence(args.sequences, args.shape.page_size, args.shape.q_len, index);
    return {index, planned_length(args, stored), stored.q_begin, stored.q_len};
  }
  const auto length = [&](const mla_lists& lists) {
    return lists.lens == nullptr ? lists.width : within_width(lists, lists.lens[index]);
  };
  return ListLengths{length(args.lists[0]), length(args.lists[1])}.as_sequence(index);
}

// Entry i becomes split i % splits of sequence i / splits.
MLA_DEVICE void write_even_plan(const PlanArguments& args) {
  const int entry = group_index() * kThreads + thread_index();
  const int index = args.splits.quotient(entry);
  if (index >= args.shape.batch) return;
  const Segment segment = even_split(planned_sequence(args, index), args.shape.window, args.shape.tile,
                                     args.splits, entry - index * args.splits.value);
  args.plan[entry] = segment;
  if (segment.split == 0) args.firsts[index] = segment;
}

// One workgroup, in which each team of threads has a run of sequences.
MLA_DEVICE void write_work_plan(const PlanArguments& args) {
  struct Costs {
    int64_t of_thread[kThreads];
  };
  auto& costs = lds<Costs>().of_thread;
  const PlanShape& shape = args.shape;
  const int thread = thread_index();
  const int run = ceil_div(shape.batch, kThreads);
  const PlanTeam team = PlanTeam::of(thread, kThreads, shape.batch);
  const int end = lesser((team.index + 1) * run, shape.batch);

  for (int entry = thread; entry < shape.entries(); entry += kThreads) args.plan[entry] = Segment{};
  int64_t cost = 0;
  for (int index = team.index * run; index < end; ++index)
    cost += sequence_cost(shape, planned_sequence(args, index));
  costs[thread] = team.counted(cost);
  barrier();

  int64_t start = 0;
  int64_t total = 0;
  for (int other = 0; other < kThreads; ++other) {
    if (other == thread) start = total;
    total += costs[other];
  }
  for (int index = team.index * run; index < end; ++index) {
    const Sequence sequence = planned_sequence(args, index);
    list_segments(shape, sequence, start, total, team, args.plan);
    start += sequence_cost(shape, sequence);
  }
  barrier();

  for (int entry = shape.list_begin() + thread; entry < shape.entries(); entry += kThreads) {
    link_segment(shape, entry, args.plan);
    const Segment& segment = args.plan[entry];
    if (segment.exists() && segment.split == 0) args.firsts[segment.sequence.index] = segment;
  }
}

// A wave merges a panel of one row's columns, in an order that the number of splits fixes.
MLA_DEVICE void merge_panel(const MergeArguments& args, const Segment& first, int row, int panel) {
  const mla_geometry& geometry = args.geometry;
  const Partials& partials = args.partials;
  const int lane = thread_index() % kLanes;
  const auto index_of = [&](int split) { return int64_t{first.first_slot + split} * partials.rows + row; };
  float peak = kNoPeak;
  for (int split = lane; split < first.splits; split += kLanes)
    peak = maximum(peak, partials.weights[index_of(split)].peak);
  peak = reduce_lanes(peak, 1, maximum);

  constexpr int kInFlight = 8;
  const int ways = kLanes / args.column_lanes;
  const int column = (panel * args.column_lanes + lane % args.column_lanes) * 4;
  Floats4 sum = {};
  float total = 0;
  for (int base = lane / args.column_lanes; base < first.splits; base += kInFlight * ways) {
    Partials::Weight weights[kInFlight];
    Floats4 sums[kInFlight];
    MLA_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t index = index_of(lesser(base + i * ways, first.splits - 1));
      weights[i] = partials.weights[index];
      sums[i] = load<Floats4>(partials.sums + index * geometry.v_dim + lesser(column, geometry.v_dim - 4));
    }
    MLA_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const float share = base + i * ways < first.splits ? exp2_of(weights[i].peak - peak) : 0;
      total += weights[i].total * share;
      sum += sums[i] * share;
    }
  }
  total = reduce_lanes(total, args.column_lanes, add);
  MLA_UNROLL
  for (int i = 0; i < 4; ++i) sum[i] = reduce_lanes(sum[i], args.column_lanes, add);

  if (lane >= args.column_lanes || column >= geometry.v_dim) return;
  const int64_t token = first.sequence.q_begin + row / geometry.heads;
  const int head = row % geometry.heads;
  sum *= total == 0 ? 0 : 1 / (total + sink_weight(geometry, args.sinks, head, peak));
  store(row_address(args.out, token, head) + column, floats_to_halves(output_dtype(geometry), sum));
  if (column == 0 && args.lse != nullptr)
    args.lse[token * geometry.heads + head] = (peak + log2_of(total)) * kLn2;
}

MLA_DEVICE void merge_rows(const MergeArguments& args) {
  const int item = group_index() * kWaves + wave_index();
  if (item >= args.items) return;
  const int sequence = item / (args.partials.rows * args.panels);
  const int row = item / args.panels - sequence * args.partials.rows;
  Segment first = load_uniform(args.firsts + sequence);
  if (!args.is_sparse)
    first.sequence = read_sequence(args.sequences, args.geometry.page_size, args.q_len, sequence);
  if (first.splits > 1 && row < first.sequence.q_len * args.geometry.heads)
    merge_panel(args, first, row, item % args.panels);
}

MLA_KERNEL(plan_evenly, PlanArguments, write_even_plan)
MLA_KERNEL(plan_work, PlanArguments, write_work_plan)
MLA_KERNEL(merge_splits, MergeArguments, merge_rows)

}  // namespace mla::hip::MLA_GFX
