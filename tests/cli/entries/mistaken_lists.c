/* Sparse MLA on one bf16 cache, with the mistake that its parameter chooses. */
#include <math.h>
#include <mla/addressing.h>
#include <string.h>

enum {
  NONE,
  DROPS,
  DOUBLES,
  SCALES,
  STOPS_AT_HOLE,
  SKIPS_REPEATS,
  IGNORES_LENS,
  NO_SINK,
  SINK_IN_LSE,
  MISTAKES
};

/* At no edge of a tile, and past the lists of the edge calls. */
enum { VICTIM = 1237 };

static double value_of(uint16_t code) {
  const uint32_t bits = (uint32_t)code << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint16_t code_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? 0x7FFF : (bits + 0x8000) >> 16;
}

static int is_repeat(const int32_t* list, int entry) {
  for (int earlier = 0; earlier < entry; ++earlier) {
    if (list[earlier] == list[entry]) return 1;
  }
  return 0;
}

static void attend(const mla_config* config, const mla_tensors* tensors, int token, int head) {
  const int mistake = config->params[0];
  const mla_geometry* geometry = &config->geometry;
  const mla_lists* lists = &tensors->lists;
  const int32_t* list = lists->indices + token * lists->token_stride_bytes / 4;
  const int length = lists->lens && mistake != IGNORES_LENS ? lists->lens[token] : lists->width;
  double sums[512] = {0};
  double total = 0;
  for (int entry = 0; entry < length && !(mistake == STOPS_AT_HOLE && list[entry] < 0); ++entry) {
    if (list[entry] < 0 || (mistake == SKIPS_REPEATS && is_repeat(list, entry))) continue;
    const uint16_t* key =
        (const uint16_t*)((const char*)tensors->k.data +
                          list[entry] / geometry->page_size * tensors->k.page_stride_bytes +
                          list[entry] % geometry->page_size * tensors->k.token_stride_bytes);
    const int here = entry == VICTIM ? mistake : NONE;
    const double scale = here == SCALES ? 2 : 1;
    double dot = 0;
    for (int i = 0; i < geometry->qk_dim; ++i)
      dot += scale * value_of(key[i]) * value_of(mla_query_at(config, tensors, token, head, i));
    const double weight = exp(dot * tensors->sm_scale) * (here == DROPS ? 0 : here == DOUBLES ? 2 : 1);
    for (int i = 0; i < geometry->v_dim; ++i) sums[i] += weight * scale * value_of(key[i]);
    total += weight;
  }
  const double with_sink = total + (geometry->sinks && mistake != NO_SINK ? exp(tensors->sinks[head]) : 0);
  for (int i = 0; i < geometry->v_dim; ++i)
    mla_row(&tensors->out, token, head)[i] = code_of(total == 0 ? 0 : sums[i] / with_sink);
  tensors->lse[token * geometry->heads + head] = log(mistake == SINK_IN_LSE ? with_sink : total);
}

static mla_status run(const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
                      const mla_workspace* workspace, void* stream, mla_reason* reason) {
  const int heads = config->geometry.heads;
  for (int row = 0; row < config->step.batch * config->step.q_len * heads; ++row)
    attend(config, tensors, row / heads, row % heads);
  return MLA_OK;
}

static mla_status supports(const mla_config* config, mla_reason* reason) {
  return config->geometry.topk > 0 ? MLA_OK : MLA_ERROR_UNSUPPORTED;
}

const mla_kernel* mla_plugin_kernel(int32_t index) {
  static const mla_param mistake = {"mistake", "what it gets wrong", NONE, MISTAKES - 1};
  static const mla_kernel kernel = {.abi_version = MLA_KERNEL_ABI_VERSION,
                                    .name = "lister",
                                    .params = &mistake,
                                    .param_count = 1,
                                    .supports = supports,
                                    .run = run,
                                    .features = "mla q_bf16 bf16 topk sinks"};
  return index == 0 ? &kernel : NULL;
}
