#include "device/hip/cards.hpp"
#include "device/hip/module.hpp"
#include "harness/probes/hip_arguments.hpp"
#include "harness/probes/probes.hpp"

namespace mla::hip {

const void* probes_image(int arch);

namespace {

class HipProbes final : public Probes {
 public:
  explicit HipProbes(Device& device)
      : device_(device),
        card_{device.info().index, target_of(device.info()).arch},
        sink_(device, sizeof(uint32_t)) {}

  void fill(const Fill& job) override {
    const int groups = 8 * device_.info().units;
    launch("probe_fill", groups, FillArguments{job, groups});
  }

  // Two sizes of grid, each with ordinary and with non-temporal loads.
  int read_ways() const override { return 4; }

  void read(const Spans& spans, int way) override {
    const ReadArguments reading = reading_of(spans, way);
    launch("probe_read", reading.groups, reading);
  }

  void gather(const Gathered& rows, const Spans& spans, int way) override {
    const ReadArguments others = reading_of({Span{}, spans[1], spans[2]}, way);
    launch("probe_gather", others.groups, GatherArguments{{rows[0], rows[1]}, others});
  }

  void delay(int microseconds) override { launch("probe_delay", 1, DelayArguments{microseconds}); }

 private:
  ReadArguments reading_of(const Spans& spans, int way) const {
    ReadArguments reading{.groups = (way < 2 ? 8 : 2) * device_.info().units,
                          .streaming = way % 2,
                          .sink = sink_.data<uint32_t>()};
    for (size_t i = 0; i < spans.size(); ++i) {
      reading.starts[i] = spans[i].data;
      reading.ends[i] = (i == 0 ? 0 : reading.ends[i - 1]) + static_cast<int64_t>(spans[i].bytes / 16);
    }
    return reading;
  }

  template <typename Arguments>
  void launch(const char* name, int groups, const Arguments& arguments) {
    module().launch(card_, name, groups, arguments, device_.stream());
  }

  static Module& module() {
    static Module loaded(probes_image);
    return loaded;
  }

  Device& device_;
  Card card_;
  Buffer sink_;
};

}  // namespace
}  // namespace mla::hip

std::unique_ptr<mla::Probes> mla::make_hip_probes(Device& device) {
  return std::make_unique<hip::HipProbes>(device);
}
