/* MLA on a bf16 cache, with the mistake that its parameter chooses. It leaves other outputs unwritten. */
#include <math.h>
#include <mla/addressing.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  NONE,
  LAST_TOKEN,
  SECOND_TILE,
  NO_MASK,
  SOME_COLUMNS,
  HALF_SIZE,
  BASE_2,
  WIDE_INDICES,
  UNHINTED,
  THIRD_CALL,
  OTHER_SCALE,
  MISTAKES
};

typedef union {
  uint32_t bits;
  float value;
} number;

static float widen(uint16_t code) { return (number){.bits = (uint32_t)code << 16}.value; }
static uint16_t narrow(float value) { return ((number){.value = value}.bits + 0x8000) >> 16; }

static void attend(const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
                   int mistake, int index, int query, int head) {
  const mla_sequence sequence = mla_sequence_at(config, sequences, index);
  const int token = sequence.first_token + query;
  const int seen = mistake == NO_MASK ? sequence.kv_len : sequence.kv_len - sequence.q_len + query + 1;
  double sums[512] = {0};
  double total = 0;
  for (int position = 0; position < seen - (mistake == LAST_TOKEN); ++position) {
    if (mistake == SECOND_TILE && position / 16 == 1) continue;
    const uint16_t* key = mla_cache_row(config, sequences, &sequence, &tensors->k, position);
    double score = 0;
    for (int i = 0; i < config->geometry.qk_dim; ++i)
      score += widen(key[i]) * widen(mla_query_at(config, tensors, token, head, i));
    const double weight = exp(score * tensors->sm_scale * (mistake == OTHER_SCALE ? 0.8 : 1));
    for (int i = 0; i < config->geometry.v_dim; ++i) sums[i] += weight * widen(key[i]);
    total += weight;
  }
  for (int i = 0; i < config->geometry.v_dim; ++i) {
    const int shifted =
        mistake == SOME_COLUMNS && index == config->step.batch - 1 && head / 2 == 1 && i >= 448;
    const double value = total > 0 ? sums[i] / total : 0;
    mla_row(&tensors->out, token, head)[i] = narrow(mistake == HALF_SIZE ? value / 2 : value + shifted);
  }
  tensors->lse[token * config->geometry.heads + head] = mistake == BASE_2 ? log2(total) : log(total);
}

static mla_status run(const mla_config* config, const mla_sequences* sequences, const mla_tensors* tensors,
                      const mla_workspace* workspace, void* stream, mla_reason* reason) {
  static int calls = 0;
  int mistake = config->params[0];
  if (getenv("MENDED")) mistake = NONE;
  if (getenv("COUNT_CALLS")) puts("a call");
  ++calls;
  if ((mistake == WIDE_INDICES && sequences->page_id_type == MLA_INDEX_INT64) ||
      (mistake == UNHINTED && config->step.max_kv_len == MLA_ANY_LENGTH) ||
      (mistake == THIRD_CALL && calls >= 3))
    mistake = HALF_SIZE;
  if (config->geometry.op != MLA_OP_MLA || config->geometry.kv_format != MLA_KV_BF16) return MLA_OK;
  for (int index = 0; index < config->step.batch; ++index) {
    for (int row = 0; row < config->step.q_len * config->geometry.heads; ++row)
      attend(config, sequences, tensors, mistake, index, row / config->geometry.heads,
             row % config->geometry.heads);
  }
  return MLA_OK;
}

static mla_status supports(const mla_config* config, mla_reason* reason) { return MLA_OK; }

static void __attribute__((destructor)) say_goodbye(void) {
  if (getenv("COUNT_CALLS")) puts("a clean end");
}

static void offer(const mla_config* config, int32_t exhaustive, mla_candidate_sink sink, void* context) {
  sink(context, (const int32_t[]){NONE});
}

const mla_kernel* mla_plugin_kernel(int32_t index) {
  static const mla_param param = {"mistake", "Which one", NONE, MISTAKES - 1};
  static mla_kernel kernels[2];
  if (index > 1) return NULL;
  kernels[index] = (mla_kernel){.abi_version = MLA_KERNEL_ABI_VERSION,
                                .name = index == 0 ? "mistaken" : "rounding",
                                .precision = index == 0 ? MLA_PRECISION_EXACT : MLA_PRECISION_FAST,
                                .params = &param,
                                .param_count = 1,
                                .candidates = offer,
                                .supports = supports,
                                .run = run};
  return &kernels[index];
}
