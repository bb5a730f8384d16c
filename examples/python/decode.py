"""One decode step over an fp8 cache, routed by an exported table and checked against PyTorch.

mla-tune --shapes quick
mla-tune export --format json --out table.json
python decode.py table.json
"""

import argparse
import sys

import torch

import mla_tune

BATCH, HEADS, KV_LEN, PAGE_SIZE, QK_DIM, V_DIM = 8, 16, 256, 64, 576, 512
SM_SCALE = 0.135234

parser = argparse.ArgumentParser(description="Runs one decode step from an exported table.")
parser.add_argument("table")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
arguments = parser.parse_args()
torch.set_default_device(arguments.device)
torch.manual_seed(0)

pages = BATCH * KV_LEN // PAGE_SIZE
cache, cache_scale = mla_tune.quantise(torch.randn(pages, PAGE_SIZE, QK_DIM).bfloat16(), "fp8")
block_table = torch.randperm(pages).int().view(BATCH, -1)
kv_lens = torch.full((BATCH,), KV_LEN, dtype=torch.int32)
q = torch.randn(BATCH, HEADS, QK_DIM).bfloat16()

# Once. Strict, so that a table from another device is an error.
geometry = mla_tune.Geometry(heads=HEADS, kv_format="fp8", page_size=PAGE_SIZE)
attention = mla_tune.Attention(
    geometry, device=q.device, max_batch=BATCH, kv_capacity=4096, table=arguments.table, strict=True
)

# Once per step.
attention.plan(kv_lens=kv_lens, block_table=block_table, max_kv_len=KV_LEN)
print(attention.route)

# Once per layer.
out, lse = attention.run(q, cache, cache_scale=cache_scale, sm_scale=SM_SCALE)

keys = (cache.float() * cache_scale)[block_table].flatten(1, 2)
expected = torch.softmax(q.float() @ keys.mT * SM_SCALE, dim=-1) @ keys[..., :V_DIM]
error = float(((out.float() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
print(f"largest relative error against PyTorch: {error:.4f}")
sys.exit(0 if error <= 0.01 else 1)
