#pragma once

#include "harness/inputs/case_file.hpp"
#include "harness/inputs/guarded_buffer.hpp"
#include "harness/inputs/listed_caches.hpp"
#include "harness/inputs/side_inputs.hpp"
#include "harness/probes/probes.hpp"
#include "spec/problem.hpp"

namespace mla {

enum class PageOrder : uint8_t { kShuffled, kEndToEnd };

enum class IndexForm : uint8_t { kBlockTable, kWideIndptr, kWholePages, kPaddedLists, kCutLists };
inline constexpr Names<IndexForm, 5> kIndexForms{
    "index form",
    {"a block table", "int64 kv_indptr", "kv_indptr without kv_lens or qo_indptr", "lists padded with -1",
     "lists with lengths"}};

// Of the output, in which values that are not finite are counted.
enum class Extent : uint8_t { kWhole, kSampled };

// One call's inputs and outputs on a device.
class Operands {
 public:
  Operands(Device& device, const Case& data);

  // Allocates `copies` of the cache; `generate` fills them. Throws MLA_ERROR_OUT_OF_MEMORY if they do not
  // fit.
  Operands(Device& device, const Problem& problem, int copies, PageOrder order = PageOrder::kShuffled);
  // New data in the same buffers.
  void generate(Probes& probes, const Problem& problem, uint64_t seed);
  // After `generate`: only enqueues, and renews one copy and Q. Either kind of Q goes where the normal one
  // is. It is for dense problems.
  void refill(Probes& probes, const Problem& problem, uint64_t seed, int copy, QueryKind kind) const;

  // After the last `generate`: kernels get the same pages in another form, and in a step of the caller's.
  void present(IndexForm form, const mla_step& step);

  Device& device() const { return device_; }
  const mla_config& config() const { return config_; }  // without parameters
  const mla_sequences& sequences() const { return sequences_; }
  mla_tensors tensors(int copy = 0, QueryKind kind = QueryKind::kNormal) const;
  int copies() const { return copies_; }
  std::byte* output() const { return out_.data(); }  // An indexer's has its positions and its slots.
  size_t out_bytes() const { return out_.bytes(); }

  // Reads as many bytes as a kernel must move, from where it would.
  void read_as_floor(Probes& probes, int copy, size_t cache_bytes, int way) const;

  // All that a dense call reads.
  std::vector<Span> input_spans(int copy) const;

  void poison_outputs() const;
  // Returns the rows of the given sequences, or of all.
  Observed observe(const std::vector<int32_t>& sampled = {}, Extent extent = Extent::kWhole) const;

 private:
  // Where K or V lies in a copy of the cache.
  struct Part {
    size_t codes_offset = 0;
    size_t scales_offset = 0;
    int64_t scale_row_bytes = 0;
    int64_t page_bytes = 0;  // of an indexer's pages
  };

  // Sets the offsets and copy_bytes_, from the parts' scale_row_bytes.
  void lay_out(size_t cache_rows);
  void lay_out_pages(const Problem& problem, PageOrder order);
  void lay_out_lists(const Problem& problem);
  void check_room(double cache_bytes, double index_bytes) const;
  void allocate_outputs();
  Observed observe_choice(const std::vector<int32_t>& sampled) const;
  Fill fill_job(const Problem& problem, uint64_t seed, int copy) const;
  void upload_sequences(const std::vector<int32_t>& kv_lens, const std::vector<int32_t>& block_table,
                        int64_t least_width);
  size_t rows() const { return static_cast<size_t>(qo_indptr_.back()) * config_.geometry.heads; }

  Device& device_;
  mla_config config_;
  float sm_scale_;
  std::vector<int32_t> qo_indptr_;
  std::vector<Buffer> indices_;
  mla_sequences sequences_{};
  Buffer normals_;
  Buffer queries_;
  Buffer coarse_queries_;
  Buffer caches_;  // each copy is K, V and then their scales
  int copies_ = 1;
  size_t copy_bytes_ = 0;
  Part keys_;
  Part values_;
  std::optional<ListedCaches> listed_;  // instead of the sequences and those parts
  SideInputs side_inputs_;
  GuardedBuffer out_;  // An indexer's has its positions, and then its slots.
  GuardedBuffer lse_;
};

}  // namespace mla
