"""Steps as hostile as a kernel's promises allow, and the verdict on its results."""

import itertools

import torch

from mla_tune.paged import Layer, Sequences, Shape
from mla_tune.providers._operands import DTYPES
from reference import Paged, attend, attend_gqa, ints, normal

SM_SCALE = 0.09


class Case:
    def __init__(self, geometry, device, lengths, q_len, kernel, capacity=512):
        self.shape = Shape(geometry, torch.empty(0, device=device).device, len(lengths), q_len)
        self.assumes, self.is_fast = kernel.assumes, kernel.precision == "fast"
        self.lengths = [length and max(length, q_len) for length in lengths]
        page_size, is_padded = geometry.page_size, "padding" in self.assumes
        counts = [-(-length // page_size) for length in self.lengths]
        page_count = len(lengths) * -(-512 // page_size) + 1  # Cases of one batch can share tensors.
        table = torch.full(
            (len(lengths), -(-capacity // page_size)), 0 if is_padded else -1, dtype=torch.int32
        )
        is_used = torch.zeros(page_count * page_size, dtype=torch.bool)
        shuffled = (torch.randperm(page_count - 2) + 1)[: sum(counts)].split_with_sizes(counts)
        for row, pages, length in zip(table, shuffled, self.lengths, strict=True):
            row[: len(pages)] = pages
            is_used[(pages[:, None] * page_size + torch.arange(page_size)).flatten()[:length]] = True
        self.sequences = Sequences(ints(device, self.lengths), table.to(device), capacity, 0)

        dtype = DTYPES[geometry.kv_format]

        def side(scale, dim):
            slot = (geometry.kv_heads, dim) if geometry.op == "gqa" else (dim,)
            values = torch.full((len(is_used), *slot), 0.0 if is_padded else torch.nan)
            values[is_used] = torch.randn(int(is_used.sum()), *slot)
            values = values.unflatten(0, (page_count, page_size))
            if dtype.itemsize > 1:
                return values.to(device, dtype), None
            return (values / scale).to(dtype).to(device), torch.tensor(scale, device=device)

        q = normal(
            device, len(lengths) * q_len, geometry.heads, geometry.qk_dim, dtype=DTYPES[geometry.q_dtype]
        )
        q = q.to(dtype).to(q.dtype) if self.is_fast else q
        values = side(0.05, geometry.v_dim) if geometry.op == "gqa" else (None, None)
        sinks = (
            torch.linspace(-1, 6, geometry.heads, device=device).bfloat16().float()
            if geometry.sinks
            else None
        )
        keys = side(0.03, geometry.qk_dim)
        self.layer = Layer(q, *keys, *values, SM_SCALE, "no_lse" not in self.assumes, sinks=sinks)

    def take_values_of(self, other):
        """As an engine does between a graph's replays."""
        self.lengths = other.lengths
        for mine, new in zip((*self.sequences, *self.layer), (*other.sequences, *other.layer), strict=True):
            if isinstance(mine, torch.Tensor):
                mine.copy_(new)

    def plan(self, kernel):
        if hasattr(kernel, "plan"):
            kernel.plan(self.sequences)

    def expected(self):
        geometry, layer, q_lens = self.shape.geometry, self.layer, [self.shape.q_len] * self.shape.batch

        def decoded(codes, scale):
            return codes.cpu().double() * (1 if scale is None else float(scale))

        table = self.sequences.block_table[:, : max(self.lengths) // geometry.page_size + 1]
        data = Paged(decoded(layer.cache, layer.cache_scale), table, self.sequences.kv_lens)
        if geometry.op == "mla":
            return attend(layer.q, data, q_lens, sm_scale=layer.sm_scale)
        values = decoded(layer.v_cache, layer.v_scale)
        out, lse = attend_gqa(
            layer.q, data, values, q_lens, layer.sm_scale, geometry.window, geometry.soft_cap
        )
        return out if layer.sinks is None else out * (lse - layer.sinks.cpu()).sigmoid()[..., None], lse

    def check(self, result):
        out, lse = result if isinstance(result, tuple) else (result, None)
        expected_out, expected_lse = self.expected()
        assert (out.shape, out.dtype) == (expected_out.shape, self.layer.q.dtype)
        is_read = [length > 0 or "padding" not in self.assumes for length in self.lengths]
        rows = torch.tensor(is_read).repeat_interleave(self.shape.q_len)
        errors = (out.cpu().double() - expected_out).norm(dim=-1) / (expected_out.norm(dim=-1) + 1e-4)
        assert errors[rows].max() <= (0.06 if self.is_fast else 0.01), errors.amax(-1)
        if lse is not None:
            allowed = 0.06 if self.is_fast else 0.005
            torch.testing.assert_close(
                lse.cpu().double()[rows], expected_lse[rows], atol=allowed, rtol=0.0001
            )

    def run_and_check(self, kernel):
        self.plan(kernel)
        for wants_lse in {False, self.layer.wants_lse}:
            result = kernel.run(self.sequences, self.layer._replace(wants_lse=wants_lse))
            assert isinstance(result, tuple) == wants_lse
            self.check(result)


def edge_lengths(geometry):
    return [geometry.page_size + 1, 1, 0, 331, geometry.page_size - 1]


def supports(kernel, geometry):
    needed = {geometry.op, geometry.kv_format, f"q_{geometry.q_dtype}"}
    needed |= {option for option in ("window", "soft_cap", "sinks") if getattr(geometry, option)}
    return needed <= set(kernel.features.split())


def candidates(module, geometry, device, batch, q_len):
    """An instance for each of the module's kernels and settings that does not decline."""
    shape = Shape(geometry, torch.empty(0, device=device).device, batch, q_len)
    for name, knobs in module.TUNE.items():
        if supports(kernel := getattr(module, name), geometry):
            for values in itertools.product(*knobs.values()):
                params = dict(zip(knobs, values, strict=True))
                try:
                    yield kernel(shape, **params), params
                except NotImplementedError:
                    continue


def check_edges(kernel, device, capacity=512):
    geometry, _, _, q_len = kernel.shape
    Case(geometry, device, edge_lengths(geometry), q_len, kernel, capacity).run_and_check(kernel)


def check_replay(kernel):
    """A graph finds new lengths, pages and data, after a new plan only if the kernel asks for one."""
    geometry, device, _, q_len = kernel.shape
    case = Case(geometry, device, edge_lengths(geometry), q_len, kernel)
    case.plan(kernel)
    kernel.run(case.sequences, case.layer)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kernel.run(case.sequences, case.layer)
    for lengths in ([3, 500, 200, 0, 512], [400, 0, 9, 70, 2]):
        case.take_values_of(Case(geometry, device, lengths, q_len, kernel))
        if "replan" in kernel.assumes:
            case.plan(kernel)
        graph.replay()
        case.check(result)
