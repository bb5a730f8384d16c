// `bmm` on rocBLAS.
#include "kernels/common/bmm_schedule.hpp"
#include "kernels/hip/bmm/rocblas.hpp"
#include "kernels/hip/families.hpp"
#include "kernels/hip/self_test/self_test.hpp"
#include "kernels/source_hashes.hpp"

namespace mla::hip {

const void* stages_image(int arch);

namespace {

constexpr size_t kGemmWorkspaceBytes = size_t{8} << 20;

class Rocblas {
 public:
  static Rocblas& of(int index) {
    if (index == kEmulatorIndex) {
      static Rocblas emulated(emulator_symbols());
      return emulated;
    }
    static Rocblas installed(open_rocm_library("rocblas", "MLA_ROCBLAS_LIBRARY", {5, 4}));
    return installed;
  }

  void prepare(int index) {
    const std::scoped_lock lock(mutex_);
    if (handles_.contains(index)) return;
    const CurrentCard current(index);
    const OutsideCapture outside(index);
    rocblas_initialize();  // Otherwise it loads its kernels at the first GEMM.
    Handle handle = nullptr;
    check(rocblas_create_handle(&handle));
    check(rocblas_set_atomics_mode(handle, kRocblasNoAtomics));  // for the same bits each time
    check(rocblas_set_workspace(handle, nullptr, 0));            // frees its own, which a run must not do
    handles_[index] = handle;
  }

  void multiply(int index, const Gemm& gemm, void* workspace, void* stream) {
    const std::scoped_lock lock(mutex_);
    Handle handle = handles_.at(index);
    const int type = gemm.dtype == MLA_DTYPE_BF16 ? kRocblasBf16 : kRocblasFp16;
    const int64_t m = gemm.m;
    const std::array<float, 2> factors{1, 0};
    check(rocblas_set_workspace(handle, workspace, kGemmWorkspaceBytes));
    check(rocblas_set_stream(handle, stream));
    // rocBLAS is column-major, so it is asked for the transpose.
    const Status status = rocblas_gemm_strided_batched_ex(
        handle, gemm.transpose_b ? kRocblasTransposed : kRocblasAsItIs, kRocblasAsItIs,  //
        gemm.n, gemm.m, gemm.k, factors.data(),                                          //
        gemm.b, type, gemm.b_row_stride, gemm.b_matrix_stride,                           //
        gemm.a, type, gemm.k, m * gemm.k, &factors[1],                                   //
        gemm.result, kRocblasFp32, gemm.n, m * gemm.n,                                   //
        gemm.result, kRocblasFp32, gemm.n, m * gemm.n,                                   //
        gemm.count, kRocblasFp32, kRocblasStandardAlgorithm, 0, 0);
    rocblas_set_stream(handle, nullptr);  // It would look at this stream again, when it may be gone.
    check(status);
  }

 private:
  explicit Rocblas(const Symbols& symbols) {
#define MLA_RESOLVE(name, ...) (name) = reinterpret_cast<decltype(name)>(symbols(#name));
    MLA_ROCBLAS_FUNCTIONS(MLA_RESOLVE)
  }

  void check(Status status) const {
    if (status == kSuccess) return;
    fail(status == kRocblasOutOfMemory ? MLA_ERROR_OUT_OF_MEMORY : MLA_ERROR_DEVICE, "rocBLAS: {}",
         rocblas_status_to_string(status));
  }

  MLA_ROCBLAS_FUNCTIONS(MLA_FUNCTION_POINTER)
  std::mutex mutex_;  // A handle holds the stream and the workspace of the call in progress.
  std::map<int, Handle> handles_;
};

struct Stages {
  static constexpr int kMostPassMib = 1024;
  static constexpr int64_t kMostMatrices = 1024;
  static constexpr int64_t kMostCtas = kMostGroups;
  static constexpr size_t kWorkspaceBytes = kGemmWorkspaceBytes;
  static constexpr int64_t kWaves = kGroupThreads / 64;

  const mla_device_info& device;
  void* stream;

  static Module& code() {
    static Module module(stages_image);
    return module;
  }

  Card card() const { return {device.index, target_of(device).arch}; }

  void load() const {
    for (const char* name : {"bmm_gather", "bmm_softmax", "bmm_scatter"}) code().function(card(), name);
  }

  void gather(const Pass& pass) const {
    const int64_t items = int64_t{pass.matrices()} * (pass.rows + pass.tokens);
    code().launch(card(), "bmm_gather", ceil_div(items, kWaves), pass, stream);
  }

  void softmax(const Pass& pass) const {
    code().launch(card(), "bmm_softmax", pass.matrices() * pass.rows, pass, stream);
  }

  void scatter(const Pass& pass) const {
    code().launch(card(), "bmm_scatter", ceil_div<int64_t>(pass.matrices() * pass.rows, kWaves), pass,
                  stream);
  }

  void multiply(const Gemm& gemm, void* workspace) const {
    Rocblas::of(device.index).multiply(device.index, gemm, workspace, stream);
  }
};

struct Bmm : BmmSchedule<Stages> {
  static void available(const mla_device_info& device) {
    require_forms(self_test_faults(device.index, target_of(device)), {Form::kLaneExchange});
    Rocblas::of(device.index);
  }

  static void prepare(const mla_device_info& device) {
    Rocblas::of(device.index).prepare(device.index);
    Stages{device, nullptr}.load();
  }

  // 128 MiB leaves what was gathered in the Infinity Cache.
  static std::vector<Params> propose(const mla_config& /*config*/, const Params& pinned, bool exhaustive) {
    std::vector<Params> proposals{pinned};
    vary(proposals, &Params::pass_mib, exhaustive ? std::vector{128, 1024, 24} : std::vector{128});
    return proposals;
  }

  static void check(const mla_config& config, const Params& params) {
    BmmSchedule::check(config, params);
    require_forms(self_test_faults(config.device.index, target_of(config.device)),
                  {config.geometry.q_dtype == MLA_DTYPE_BF16 ? Form::kFloatToBf16 : Form::kFloatToFp16});
  }
};

}  // namespace

std::vector<mla_kernel> bmm_kernels() {
  return {Described<Bmm>::as("bmm_rocblas", kHipBmmHash, MLA_BACKEND_HIP, MLA_BASIC_FEATURES,
                             MLA_KERNEL_SIZED_BY_CAPACITY)};
}

}  // namespace mla::hip
