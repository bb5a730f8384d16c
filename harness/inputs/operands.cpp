#include "harness/inputs/operands.hpp"

#include <utility>

#include "harness/inputs/synthetic.hpp"

namespace mla {
namespace {

constexpr size_t kAlignment = 256;

mla_pages dense_pages(const void* data, const mla_geometry& geometry, int64_t row_bytes) {
  return {data, row_bytes * geometry.kv_heads * geometry.page_size, row_bytes * geometry.kv_heads, row_bytes};
}

mla_rows dense_rows(void* data, int heads, int64_t row_bytes) { return {data, row_bytes * heads, row_bytes}; }

// An indexer pads with the -1 that 0xFF would give.
constexpr uint8_t kUnchosenByte = 0x7F;

}  // namespace

Operands::Operands(Device& device, const Case& data)
    : device_(device),
      config_{.device = device.info(), .geometry = data.geometry, .step = data.step()},
      sm_scale_(data.sm_scale),
      qo_indptr_(data.qo_indptr),
      queries_(device, stored_queries(data.geometry, data.q)),
      keys_{.scale_row_bytes = data.k.scale_row_bytes, .page_bytes = data.k.page_bytes},
      values_{.scale_row_bytes = data.v.scale_row_bytes},
      side_inputs_(device, data) {
  allocate_outputs();
  if (is_sparse(data.geometry)) {
    copy_bytes_ = listed_.emplace(device, data).bytes();
    caches_ = Buffer(device, copy_bytes_);
    listed_->write(data, caches_.data());
    return;
  }
  upload_sequences(data.kv_lens, data.block_table, 0);
  sequences_.global_lens = side_inputs_.global_lens();
  lay_out(ceil_div<size_t>(data.k.codes.size(), row_format(data.geometry, Side::kKey).bytes()));
  caches_ = Buffer(device, copy_bytes_);
  for (const auto& [part, stored] : {std::pair(&keys_, &data.k), std::pair(&values_, &data.v)}) {
    device.copy(caches_.data() + part->codes_offset, stored->codes.data(), stored->codes.size());
    device.copy(caches_.data() + part->scales_offset, stored->scales.data(), stored->scales.size());
  }
}

Operands::Operands(Device& device, const Problem& problem, int copies, PageOrder order)
    : device_(device),
      config_{.device = device.info(), .geometry = problem.geometry, .step = problem.step()},
      sm_scale_(static_cast<float>(problem.sm_scale)),
      copies_(copies) {
  const mla_geometry& geometry = problem.geometry;
  for (int sequence = 0; sequence <= problem.batch; ++sequence)
    qo_indptr_.push_back(sequence * problem.q_len);
  is_sparse(geometry) ? lay_out_lists(problem) : lay_out_pages(problem, order);
  allocate_outputs();
  normals_ = Buffer(device, normal_quantiles());
  queries_ = Buffer(device, query_bytes(geometry) * rows() * geometry.qk_dim);
  if (geometry.precision == MLA_PRECISION_FAST) coarse_queries_ = Buffer(device, queries_.bytes());
  caches_ = Buffer(device, copy_bytes_ * copies);
  device.fill(caches_.data(), format_of(geometry.kv_format).nan_byte, copy_bytes_);
  side_inputs_ = SideInputs(device, problem);
  sequences_.global_lens = side_inputs_.global_lens();
}

// In floating point, since an absurd shape would overflow.
void Operands::check_room(double cache_bytes, double index_bytes) const {
  const mla_geometry& geometry = config_.geometry;
  const double list_bytes = is_sparse(geometry) ? 0 : 8.0 * qo_indptr_.back() * geometry.topk;
  const double needed = cache_bytes * copies_ + index_bytes +
                        list_bytes / std::max(geometry.index_block, 1) * geometry.kv_heads +
                        8.0 * static_cast<double>(rows()) * std::max(geometry.qk_dim, geometry.v_dim);
  const auto available = static_cast<double>(device_.available_bytes());
  if (needed > 0.9 * available) {
    fail(MLA_ERROR_OUT_OF_MEMORY, "it needs {:.1f} GiB, and the device has {:.1f} GiB free", needed / 0x1p30,
         available / 0x1p30);
  }
}

// The first check spares drawing lists that cannot fit.
void Operands::lay_out_lists(const Problem& problem) {
  check_room(static_cast<double>(problem.cache_bytes()),
             static_cast<double>(problem.bytes() - problem.cache_bytes()));
  copy_bytes_ = listed_.emplace(device_, problem).bytes();
  check_room(static_cast<double>(copy_bytes_), 0);
}

void Operands::lay_out_pages(const Problem& problem, PageOrder order) {
  const mla_geometry& geometry = problem.geometry;
  const int64_t pages = pages_needed(stored_lengths(problem), geometry.page_size);
  keys_.page_bytes = is_indexer(geometry) ? page_bytes(geometry, geometry.page_size) : 0;
  keys_.scale_row_bytes = is_indexer(geometry) ? 0 : row_format(geometry, Side::kKey).scale_bytes();
  values_.scale_row_bytes = row_format(geometry, Side::kValue).scale_bytes();

  const double slots = static_cast<double>(pages) * geometry.page_size;
  check_room(slots * static_cast<double>(token_bytes(geometry)),
             4.0 * problem.batch * ceil_div(config_.step.kv_capacity, geometry.page_size));
  if (pages > INT32_MAX) fail(MLA_ERROR_OUT_OF_MEMORY, "it needs more pages than a block table can name");
  if (is_indexer(geometry) && slots > INT32_MAX)
    fail(MLA_ERROR_OUT_OF_MEMORY, "it needs more slots than a list can name");

  PageTable table = page_table_of(problem);
  if (order == PageOrder::kEndToEnd) {
    for (int32_t next = 0; int32_t & page : table.entries) page = page < 0 ? page : next++;
  }
  upload_sequences(problem.kv_lens(), table.entries,
                   ceil_div(stored_rows(geometry, problem.kv_capacity), geometry.page_size));
  lay_out(is_indexer(geometry) ? ceil_div<int64_t>(pages * keys_.page_bytes, geometry.qk_dim)
                               : static_cast<size_t>(slots) * geometry.kv_heads);
}

void Operands::lay_out(size_t cache_rows) {
  const auto take = [&](size_t bytes) {
    return std::exchange(copy_bytes_, copy_bytes_ + round_up(bytes, kAlignment));
  };
  keys_.codes_offset = take(cache_rows * row_format(config_.geometry, Side::kKey).bytes());
  values_.codes_offset = take(cache_rows * row_format(config_.geometry, Side::kValue).bytes());
  for (Part* part : {&keys_, &values_})
    part->scales_offset =
        take(cache_rows * part->scale_row_bytes + config_.geometry.kv_heads * sizeof(float));
}

void Operands::upload_sequences(const std::vector<int32_t>& kv_lens, const std::vector<int32_t>& block_table,
                                int64_t least_width) {
  const auto upload = [&](const std::vector<int32_t>& values) {
    return indices_.emplace_back(device_, values).data<int32_t>();
  };
  const int64_t width = std::ssize(block_table) / std::ssize(kv_lens);
  sequences_ = {.qo_indptr = upload(qo_indptr_),
                .kv_lens = upload(kv_lens),
                .table_width = std::max(width, least_width)};
  if (width >= least_width) {
    sequences_.page_ids = upload(block_table);
  } else {  // A table for a graph's whole capacity is large, and nearly empty.
    const Buffer& table = indices_.emplace_back(device_, kv_lens.size() * least_width * sizeof(int32_t));
    device_.fill(table.data(), 0xFF, table.bytes());
    for (int64_t row = 0; row < std::ssize(kv_lens); ++row) {
      device_.copy(table.data<int32_t>() + row * least_width, &block_table[row * width],
                   ceil_div(stored_rows(config_.geometry, kv_lens[row]), config_.geometry.page_size) *
                       sizeof(int32_t));
    }
    sequences_.page_ids = table.data();
  }
}

void Operands::allocate_outputs() {
  if (is_indexer(config_.geometry)) {
    out_ = GuardedBuffer(device_, 2 * sizeof(int32_t) * qo_indptr_.back() * config_.geometry.topk);
    return;
  }
  out_ = GuardedBuffer(device_, rows() * config_.geometry.v_dim * sizeof(uint16_t));
  lse_ = GuardedBuffer(device_, rows() * sizeof(float));
}

void Operands::present(IndexForm form, const mla_step& step) {
  config_.step = step;
  if (form == IndexForm::kBlockTable) return;
  if (listed_) return listed_->end_lists(form == IndexForm::kCutLists, form == IndexForm::kCutLists);
  std::vector<int32_t> table(step.batch * sequences_.table_width);
  device_.copy(table.data(), sequences_.page_ids, table.size() * sizeof(int32_t));
  std::vector<int64_t> indptr{0};
  std::vector<int64_t> pages;
  for (auto row = table.begin(); row != table.end(); row += sequences_.table_width) {
    pages.insert(pages.end(), row, std::find(row, row + sequences_.table_width, -1));
    indptr.push_back(std::ssize(pages));
  }
  const bool wide = form == IndexForm::kWideIndptr;
  const auto upload = [&](const std::vector<int64_t>& values) -> const void* {
    return wide ? indices_.emplace_back(device_, values).data()
                : indices_.emplace_back(device_, std::vector<int32_t>(values.begin(), values.end())).data();
  };
  const mla_index_type type = wide ? MLA_INDEX_INT64 : MLA_INDEX_INT32;
  sequences_ = {.qo_indptr = wide ? sequences_.qo_indptr : nullptr,
                .kv_lens = wide ? sequences_.kv_lens : nullptr,
                .page_ids = upload(pages),
                .kv_indptr = upload(indptr),
                .page_id_type = type,
                .kv_indptr_type = type,
                .global_lens = sequences_.global_lens};
}

Fill Operands::fill_job(const Problem& problem, uint64_t seed, int copy) const {
  Fill fill{.generator = make_generator(problem, seed),
            .sequences = sequences_,
            .keys = is_indexer(problem.geometry) ? ListedCache::of(problem.geometry, tensors(copy), 0).side
                                                 : cache_side(problem.geometry, tensors(copy), Side::kKey),
            .values = cache_side(problem.geometry, tensors(copy), Side::kValue),
            .queries = queries_.data(),
            .coarse_queries = coarse_queries_.data(),
            .batch = problem.batch,
            .longest = stored_rows(problem.geometry, problem.kv_len)};
  fill.generator.normals = normals_.data<float>();
  return fill;
}

void Operands::refill(Probes& probes, const Problem& problem, uint64_t seed, int copy, QueryKind kind) const {
  if (listed_) {
    const Buffer none;
    const bool coarse = kind == QueryKind::kCoarse;
    return listed_->generate(problem, seed, caches_.data() + copy * copy_bytes_, coarse ? none : queries_,
                             coarse ? queries_ : none);
  }
  Fill fill = fill_job(problem, seed, copy);
  fill.coarse_queries = kind == QueryKind::kCoarse ? fill.queries : nullptr;  // It is written second.
  probes.fill(fill);
}

void Operands::generate(Probes& probes, const Problem& problem, uint64_t seed) {
  if (listed_) {
    listed_->generate(problem, seed, caches_.data(), queries_, coarse_queries_);
  } else {
    const Fill fill = fill_job(problem, seed, 0);
    probes.fill(fill);
    if (format_of(problem.geometry.kv_format).scaling == Scaling::kPerTensor) {
      for (const auto& [side, part] : {std::pair(Side::kKey, &keys_), {Side::kValue, &values_}}) {
        std::vector<float> scales(problem.geometry.head_scales != 0 ? problem.geometry.kv_heads : 1);
        for (int head = 0; float& scale : scales) scale = fill.generator.scale_of(side, head++);
        device_.copy(caches_.data() + part->scales_offset, scales.data(), scales.size() * sizeof(float));
      }
    }
  }
  for (int done = 1; done < copies_; done *= 2) {
    device_.copy(caches_.data() + done * copy_bytes_, caches_.data(),
                 std::min(done, copies_ - done) * copy_bytes_);
  }
  device_.synchronize();
}

mla_tensors Operands::tensors(int copy, QueryKind kind) const {
  const mla_geometry& geometry = config_.geometry;
  const std::byte* cache = caches_.data() + copy * copy_bytes_;
  mla_tensors tensors{
      .q = dense_rows((kind == QueryKind::kCoarse ? coarse_queries_ : queries_).data(), geometry.heads,
                      int64_t{query_bytes(geometry)} * geometry.qk_dim),
      .k = dense_pages(cache + keys_.codes_offset, geometry, row_format(geometry, Side::kKey).bytes()),
      .sm_scale = sm_scale_};
  side_inputs_.describe(tensors);
  if (is_indexer(geometry)) {
    tensors.k.page_stride_bytes = keys_.page_bytes;
    tensors.positions = out_.data<int32_t>();
    tensors.slots = tensors.positions + int64_t{qo_indptr_.back()} * geometry.topk;
    return tensors;
  }
  tensors.k_scale = dense_pages(cache + keys_.scales_offset, geometry, keys_.scale_row_bytes);
  tensors.out = dense_rows(out_.data(), geometry.heads, int64_t{2} * geometry.v_dim);
  tensors.lse = lse_.data<float>();
  if (listed_) listed_->describe(cache, tensors);
  if (geometry.op == MLA_OP_GQA) {
    tensors.v =
        dense_pages(cache + values_.codes_offset, geometry, row_format(geometry, Side::kValue).bytes());
    tensors.v_scale = dense_pages(cache + values_.scales_offset, geometry, values_.scale_row_bytes);
  }
  return tensors;
}

void Operands::read_as_floor(Probes& probes, int copy, size_t cache_bytes, int way) const {
  const std::byte* cache = caches_.data() + copy * copy_bytes_;
  const Spans spans{{{cache, cache_bytes}, {queries_.data(), queries_.bytes()}, {out_.data(), out_.bytes()}}};
  listed_ ? probes.gather(listed_->gathered(cache), spans, way) : probes.read(spans, way);
}

std::vector<Span> Operands::input_spans(int copy) const {
  std::vector<Span> spans{{caches_.data() + copy * copy_bytes_, copy_bytes_},
                          {queries_.data(), queries_.bytes()}};
  for (const Buffer& indices : indices_) spans.push_back({indices.data(), indices.bytes()});
  side_inputs_.add_spans(spans);
  if (listed_) listed_->add_spans(spans);
  return spans;
}

void Operands::poison_outputs() const {
  if (is_indexer(config_.geometry)) return device_.fill(out_.data(), kUnchosenByte, out_.bytes());
  device_.fill(out_.data(), 0xFF, out_.bytes());
  device_.fill(lse_.data(), 0xFF, lse_.bytes());
}

Observed Operands::observe_choice(const std::vector<int32_t>& sampled) const {
  const std::vector<int32_t> all = out_.read<int32_t>();
  const int64_t topk = config_.geometry.topk;
  Observed observed{.not_finite = std::ranges::count(all, kUnchosenByte * 0x01010101),
                    .guards_intact = out_.guards_intact()};
  const auto append = [&](int64_t first_token, int64_t end_token) {
    for (const auto& [kept, offset] :
         {std::pair(&observed.positions, ptrdiff_t{0}), {&observed.slots, std::ssize(all) / 2}})
      kept->insert(kept->end(), all.begin() + offset + first_token * topk,
                   all.begin() + offset + end_token * topk);
  };
  if (sampled.empty()) append(0, qo_indptr_.back());
  for (const int32_t sequence : sampled) append(qo_indptr_.at(sequence), qo_indptr_.at(sequence + 1));
  return observed;
}

Observed Operands::observe(const std::vector<int32_t>& sampled, Extent extent) const {
  device_.synchronize();
  if (is_indexer(config_.geometry)) return observe_choice(sampled);
  const int64_t v_dim = config_.geometry.v_dim;
  const auto append = [&](Observed& observed, int64_t first_token, int64_t end_token) {
    const int64_t begin = first_token * config_.geometry.heads;
    const int64_t count = end_token * config_.geometry.heads - begin;
    const size_t held = observed.lse.size();
    observed.lse.resize(held + count);
    observed.out.resize(observed.lse.size() * v_dim);
    device_.copy(observed.lse.data() + held, lse_.data<float>() + begin, count * sizeof(float));
    device_.copy(observed.out.data() + held * v_dim, out_.data<uint16_t>() + begin * v_dim,
                 count * v_dim * sizeof(uint16_t));
  };
  Observed all;
  Observed some;
  const bool reads_all = sampled.empty() || extent == Extent::kWhole;
  if (reads_all) append(all, 0, qo_indptr_.back());
  for (const int32_t sequence : sampled) append(some, qo_indptr_.at(sequence), qo_indptr_.at(sequence + 1));

  const Observed& read = reads_all ? all : some;
  Observed& wanted = sampled.empty() ? all : some;
  const uint16_t exponent = output_dtype(config_.geometry) == MLA_DTYPE_BF16 ? 0x7F80 : 0x7C00;
  wanted.not_finite =
      std::ranges::count_if(read.out, [=](uint16_t code) { return (code & exponent) == exponent; }) +
      std::ranges::count_if(read.lse, [](float lse) { return !(lse < INFINITY); });
  wanted.guards_intact = out_.guards_intact() && lse_.guards_intact();
  return std::move(wanted);
}

}  // namespace mla
