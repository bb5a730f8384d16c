"""Routes to Python kernels, through Attention."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mla_tune
from conftest import NEEDS_GPU
from mla_tune._files import program_path
from reference import SM_SCALE, assert_matches, attend, ints, normal, offsets, paged

EXAMPLE = Path(__file__).parents[2] / "examples/paths/gathered.py"
# One kernel for each batch.
SUITE = """workloads:
  - {batch: 2, kv_len: 200, kernels: {gathered: {pad_to: 1}}}
  - {batch: 16, kv_len: 200, kernels: on_host}
"""
MORE = """
TUNE["on_host"] = {}

class on_host(gathered):
    assumes = ("replan", "no_lse")

    def __init__(self, shape):
        super().__init__(shape, 1)
        self.kv_lens = torch.zeros(shape.batch, dtype=torch.int32, device=shape.device)

    def plan(self, sequences):
        self.kv_lens.copy_(sequences.kv_lens.cpu())

    def run(self, sequences, layer):
        super().plan(sequences._replace(kv_lens=self.kv_lens))
        return super().run(sequences, layer)[0]
"""
HINTS = {"max_kv_len": 200}


def tune(folder, suite, device, plugin):
    (folder / "suite.yaml").write_text(suite)
    for words in (
        ["--shapes", "suite.yaml", "--backend", device, "--plugin", plugin, "--python", sys.executable],
        ["export", "--out", "table.json"],
    ):
        subprocess.run([program_path(), *words], cwd=folder, check=True)


@pytest.fixture(scope="module")
def tuned(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("python_routes")
    (folder / "kernels.py").write_text(f"{EXAMPLE.read_text()}{MORE}# {device}")
    tune(folder, SUITE, device, "kernels.py")
    return folder


def attention_for(device, tuned, **options):
    geometry = mla_tune.Geometry(heads=16)
    table = tuned / "table.json"
    return mla_tune.Attention(geometry, device=device, max_batch=16, kv_capacity=256, table=table, **options)


def test_a_route_runs_once_its_very_file_is_loaded(device, tuned):
    data, q = paged(device, [200, 190]), normal(device, 2, 16, 576)

    def route_of_a_right_run():
        attention = attention_for(device, tuned)
        attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, **HINTS)
        assert_matches(attention.run(q, data.cache, sm_scale=SM_SCALE), attend(q, data, [1, 1]))
        return attention.route

    (tuned / "edited.py").write_text((tuned / "kernels.py").read_text() + "\n")
    mla_tune.load_plugin(tuned / "edited.py")
    assert route_of_a_right_run().kernel.startswith("persistent")
    assert "gathered is left out: give load_plugin its file" in route_of_a_right_run().reason
    mla_tune.load_plugin(tuned / "kernels.py")
    assert str(route_of_a_right_run()) == "gathered pad_to=1 (measured: this shape was measured)"


def test_runs_read_the_lengths_afresh_in_either_index_form(device, tuned):
    mla_tune.load_plugin(tuned / "kernels.py")
    data, q = paged(device, [200, 195]), normal(device, 2, 16, 576)
    out = normal(device, 2, 16, 512)
    attention = attention_for(device, tuned)
    by_indptr = {"kv_indptr": offsets(device, [4, 4]).long(), "kv_indices": data.block_table.flatten()}
    for form in ({"block_table": data.block_table}, by_indptr):
        attention.plan(kv_lens=data.kv_lens, **form, **HINTS)
        data.kv_lens.sub_(31)
        results = attention.run(q[..., :512], data.cache, q_rope=q[..., 512:], sm_scale=SM_SCALE, out=out)
        assert attention.route.kernel == "gathered"
        assert results[0] is out
        assert_matches(results, attend(q, data, [1, 1]))
    with pytest.raises(mla_tune.InvalidArgumentError, match="q has shape"):
        attention.run(q[:1], data.cache, sm_scale=SM_SCALE)


def test_a_kernel_that_assumes_something_needs_the_promise(device, tuned):
    mla_tune.load_plugin(tuned / "kernels.py")
    data, q = paged(device, [200] * 16), normal(device, 16, 16, 576)
    expected = attend(q, data, [1] * 16)
    for promises, kernel in ((["replan"], "persistent"), (["replan", "no_lse"], "on_host")):
        attention = attention_for(device, tuned, promises=promises)
        attention.plan(kv_lens=data.kv_lens, block_table=data.block_table, **HINTS)
        assert_matches((attention.run(q, data.cache, sm_scale=SM_SCALE)[0], expected[1]), expected)
        assert attention.route.kernel.startswith(kernel)
    with pytest.raises(mla_tune.InvalidArgumentError, match="a promise is 'nolse'"):
        attention_for(device, tuned, promises=["nolse"])


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=NEEDS_GPU)], scope="module")
@pytest.mark.parametrize(("batch", "promises"), [(2, []), (2, ["replan"]), (16, ["replan", "no_lse"])])
def test_a_graph_replays_on_new_lengths(device, tuned, batch, promises):
    mla_tune.load_plugin(tuned / "kernels.py")
    data, q = paged(device, [200] * batch), normal(device, batch, 16, 576)
    attention = attention_for(device, tuned, promises=promises)
    step = {"kv_lens": data.kv_lens, "block_table": data.block_table, **HINTS}
    attention.plan(**step)
    attention.run(q, data.cache, sm_scale=SM_SCALE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = attention.run(q, data.cache, sm_scale=SM_SCALE)[0]
    assert attention.route.kernel in ("gathered", "on_host")
    data.kv_lens.copy_(ints(device, range(100, 100 + batch)))
    if promises:
        attention.plan(**step)
    graph.replay()
    expected = attend(q, data, [1] * batch)
    assert_matches((out, expected[1]), expected)


def test_an_indexer_and_a_sparse_layer_run_their_python_kernels(device, tmp_path):
    suite = """workloads:
      - &sparse {heads: 8, topk: 20, page_size: 16, batch: 2, kv_len: 90, kernels: listed_rows}
      - {<<: *sparse, op: indexer, kernels: ranked_keys}"""
    plugin = EXAMPLE.with_name("listed.py")
    tune(tmp_path, suite, device, plugin)
    mla_tune.load_plugin(plugin)
    keys = torch.zeros(12, 16, 132, dtype=torch.uint8, device=device)
    mla_tune.pack_into(normal(device, 12 * 16, 128), keys, "fp8_indexer")
    ranking = (normal(device, 2, 8, 128).to(torch.float8_e4m3fn), keys, torch.randn(2, 8, device=device))
    q, cache = normal(device, 2, 8, 576), normal(device, 12, 16, 576)
    pages = torch.randperm(12, dtype=torch.int32, device=device).view(2, 6)

    def decode(table):
        options = {"device": device, "max_batch": 2, "kv_capacity": 96, "table": table}
        indexer = mla_tune.Indexer(mla_tune.Geometry.indexer(heads=8, topk=20, page_size=16), **options)
        attention = mla_tune.Attention(mla_tune.Geometry(heads=8, topk=20, page_size=16), **options)
        indexer.plan(kv_lens=ints(device, [90, 7]), block_table=pages, max_kv_len=90)
        attention.plan(batch=2, max_kv_len=90)
        slots = indexer.run(*ranking, slots=True)
        results = attention.run(q, cache, indices=slots[:, None], sm_scale=SM_SCALE)
        return (indexer.route.kernel, attention.route.kernel), slots.sort().values, results

    kernels, slots, results = decode(tmp_path / "table.json")
    _, native_slots, native_results = decode(None)
    assert kernels == ("ranked_keys", "listed_rows")
    assert torch.equal(slots, native_slots)
    assert_matches(results, tuple(part.cpu().double() for part in native_results))
