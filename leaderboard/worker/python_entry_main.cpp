// The part of libmla-entry.so that makes a Python process a worker for one contest entry. The inputs, the
// timer and the protocol are those of every other worker, and out of the entry's reach from Python.
#include <list>

#include "harness/worker/server.hpp"
#include "leaderboard/worker/entry_timer.hpp"
#include "leaderboard/worker/python_host.hpp"

namespace mla {
namespace {

// The entry is given every format. Only those that it was found to read have copies and are renewed, so that
// it cannot change to another unnoticed.
class PythonEntry final : public LoadedEntry {
 public:
  PythonEntry(PythonHost& host, Device& device, Probes& probes, const Json& request)
      : host_(host), probes_(probes), inspector_(make_inspector(device)) {
    Problem problem = problem_from_json(request);
    const std::vector<int32_t> read = request.at("formats");
    problem.geometry.page_size = 1;
    problem.geometry.kv_format = read.back();
    const int copies = copies_for_entry(device, problem.cache_bytes(), request.at("for_graphs"));
    for (const int32_t format : kContestFormats) {
      problem.geometry.kv_format = format;
      const bool is_read = std::ranges::count(read, format) > 0;
      Cache& cache = caches_.emplace_back(device, problem, is_read ? copies : 1, is_read);
      generate_distinct(cache.operands, probes, problem, request.at("seed"));
      if (is_read) main_ = &cache.operands;
    }
    queries_ = Buffer(
        device, size_t{2} * problem.batch * problem.q_len * problem.geometry.heads * problem.geometry.qk_dim);
    device.copy(queries_.data(), main_->tensors().q.data, queries_.bytes());
    std::vector<int32_t> kv_indptr{0};
    for (const int32_t length : problem.kv_lens()) kv_indptr.push_back(kv_indptr.back() + length);
    kv_indptr_ = Buffer(device, kv_indptr);
    device.fill(main_->tensors().lse, 0, queries_.bytes() / 2 / problem.geometry.qk_dim * sizeof(float));
    host.ask("load_problem", 0, json_text(layout(problem)));
  }

  const Operands& operands() const override { return *main_; }

  std::vector<Span> input_spans(int copy) const override {
    std::vector<Span> spans{{queries_.data(), queries_.bytes()}, {kv_indptr_.data(), kv_indptr_.bytes()}};
    for (const Cache& cache : caches_)
      std::ranges::copy(cache.operands.input_spans(copy % cache.operands.copies()),
                        std::back_inserter(spans));
    return spans;
  }

  void refill(const SampleRequest& wanted, int copy) override {
    const void* queries = nullptr;
    for (const Cache& cache : caches_) {
      if (!cache.is_read) continue;
      const bool is_decoy = cache.problem.geometry.kv_format == wanted.decoy;
      cache.operands.refill(probes_, cache.problem, is_decoy ? ~wanted.seed : wanted.seed, copy, wanted.kind);
      if (!is_decoy) queries = cache.operands.tensors().q.data;
    }
    inspector_->enqueue_copy(queries_.data(), queries, queries_.bytes());
  }

  void poison() override {}  // The result is the entry's own memory, and an old one is wrong anyway.
  void call(int copy) override { host_.ask("call", copy); }
  const void* result() override { return host_.ask_address("result"); }
  Observed observe(const std::vector<int32_t>& sampled) const override { return main_->observe(sampled); }
  int64_t device_bytes_held() override { return host_.ask("device_bytes_held"); }

 private:
  struct Cache {
    Cache(Device& device, const Problem& its_problem, int copies, bool read)
        : problem(its_problem), operands(device, its_problem, copies, PageOrder::kEndToEnd), is_read(read) {}

    Problem problem;
    Operands operands;
    bool is_read;
  };

  Json layout(const Problem& problem) const {
    Json copies = Json::array();
    for (int copy = 0; copy < main_->copies(); ++copy) {
      Json& formats = copies.emplace_back();
      for (const Cache& cache : caches_) {
        const mla_tensors tensors = cache.operands.tensors(copy % cache.operands.copies());
        formats[kKvFormats.of(cache.problem.geometry.kv_format)] = {address(tensors.k.data),
                                                                    address(tensors.k_scale.data)};
      }
    }
    Json described = problem_json(problem);
    described.update(Json{{"total_kv", problem.total_kv_len()},
                          {"q", address(queries_.data())},
                          {"qo_indptr", address(main_->sequences().qo_indptr)},
                          {"kv_indptr", address(kv_indptr_.data())},
                          {"copies", copies}});
    return described;
  }

  PythonHost& host_;
  Probes& probes_;
  std::unique_ptr<Inspector> inspector_;
  std::list<Cache> caches_;
  const Operands* main_ = nullptr;
  Buffer queries_;
  Buffer kv_indptr_;
};

class PythonServer {
 public:
  explicit PythonServer(PythonCallback callback) : host_(callback) {}

  Json answer(const Json& request) {
    if (request.at("do") == "open") return open(request);
    if (request.at("do") == "run_sample") return entry_timer_.value().run_sample(request);
    entry_timer_.reset();
    host_.ask("clear");
    entry_timer_.emplace(timer_.value(), std::make_unique<PythonEntry>(host_, *device_, *probes_, request));
    return Json::object();
  }

 private:
  Json open(const Json& request) {
    device_ = open_hosted_device(host_, request);
    const auto backend = static_cast<mla_backend>(device_->info().backend);
    probes_ = make_probes(*device_);
    timer_.emplace(*device_, *probes_);
    const KernelInfo kernel{.name = kPythonKernel, .backend = backend, .precision = MLA_PRECISION_EXACT};
    return {{"kernels", Json::array({kernel_json(kernel)})}};
  }

  PythonHost host_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Probes> probes_;
  std::optional<Timer> timer_;
  std::optional<EntryTimer> entry_timer_;
};

}  // namespace
}  // namespace mla

extern "C" MLA_EXPORT void mla_serve_python_entry(mla::PythonCallback callback) {
  mla::PythonServer server(callback);
  mla::serve_requests([&](const mla::Json& request) { return server.answer(request); });
}
