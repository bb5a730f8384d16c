import json
import math
import struct

import pytest

BF16_ONE, BF16_THREE = 0x3F80, 0x4040
PACKING = {"BF16": "H", "I32": "i", "F32": "f", "U8": "B"}
VALUES_OF_THREE = {"v": ("BF16", [2, 1, 1, 512], [BF16_THREE] * 1024), "out": ("F32", [1, 1, 512], [3] * 512)}


def case(**changes):
    """Two tokens, with V = 1 and V = 3, under a Q of zeros."""
    metadata = {
        "op": "mla",
        "kv_format": "bf16",
        "v_dim": "512",
        "sm_scale": "0.1",
        "window": "0",
        "soft_cap": "0",
    }
    tensors = {
        "q": ("BF16", [1, 1, 576], [0] * 576),
        "k": ("BF16", [2, 1, 1, 576], [BF16_THREE] * 576 + [BF16_ONE] * 576),
        "qo_indptr": ("I32", [2], [0, 1]),
        "kv_lens": ("I32", [1], [2]),
        "block_table": ("I32", [1, 3], [1, 0, -1]),
        "out": ("F32", [1, 1, 512], [2.0] * 512),
        "lse": ("F32", [1, 1], [math.log(2)]),
    }
    for name, value in changes.items():
        (metadata if name in metadata else tensors)[name] = value
    header, data = {"__metadata__": metadata}, b""
    for name, (dtype, shape, values) in ((name, tensor) for name, tensor in tensors.items() if tensor):
        packed = struct.pack(f"<{len(values)}{PACKING[dtype]}", *values)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(packed)]}
        data += packed
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_a_right_case_passes_and_a_wrong_or_unsupported_one_fails(tool):
    [right] = tool.json("check", tool.write(case(), "right"))
    assert {candidate["kernel"].split("_")[0] for candidate in right["candidates"]} == {
        "bmm",
        "splitk",
        "persistent",
    }
    wrong = case(out=("F32", [1, 1, 512], [2.1] * 512))
    assert "relative error" in tool.run("check", "right", tool.write(wrong, "wrong"), code=1).stdout
    nibbles = {"k": ("U8", [2, 1, 1, 288], [0] * 576), "k_scale": ("F32", [2, 1, 1], [1, 1])}
    unsupported = case(kv_format="int4_fp8", **nibbles)
    assert "no kernel supports it" in tool.run("check", tool.write(unsupported, "int4"), code=1).stdout


def test_a_gqa_case_takes_its_values_from_v(tool):
    tool.run("check", tool.write(case(op="gqa", **VALUES_OF_THREE), "gqa"))
    wrong = case(op="gqa", v=VALUES_OF_THREE["v"])
    assert "relative error" in tool.run("check", tool.write(wrong, "wrong"), code=1).stdout


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a safetensors file"),
        (case()[:-9], "cut short"),
        (case(lse=None), "'lse' is missing"),
        (case(op="gqa"), "'v' is missing"),
        (case(op="gqa", v=("BF16", [1, 1, 1, 512], [0] * 512)), "needs [2, 1, 1, 512]"),
        (case(sm_scale="a lot"), "write a number"),
        (case(kv_format="fp8"), "save it as F8_E4M3"),
        (case(kv_lens=("I32", [1], [3])), "block_table[0][2] is -1"),
        (case(kv_lens=("I32", [1], [4])), "holds 0 to 3 tokens"),
        (case(block_table=("I32", [1, 2], [0, 2])), "k has 2 pages"),
        (case(qo_indptr=("I32", [2], [0, 2])), "needs [2, 1, 576]"),
        (case(out=("F32", [1, 1, 512], [2.0])), "its shape needs 2048"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_case_is_refused_before_any_work(tool, content, cause):
    result = tool.run("check", tool.write(case(), "good"), tool.write(content, "bad.safetensors"), code=2)
    assert "bad.safetensors: " in result.stderr
    assert cause in result.stderr
    assert result.stdout == ""
