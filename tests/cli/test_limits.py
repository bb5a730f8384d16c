import json
import math

import pytest
from limits import PAST_LIMITS, enlarge, scattered, write_file

ONE = "batch: 1\nkv_len: 64\nheads: 4\nkernels: splitk\n"


@pytest.mark.parametrize("limit", PAST_LIMITS)
def test_what_is_past_a_limit_is_refused_by_name(tool, limit):
    words, content, cause = PAST_LIMITS[limit]
    write_file(tool.folder / "input", content)
    errors = tool.run(*words, "input", code=2).stderr
    assert errors.startswith("mla-tune: input:")
    assert cause in errors


def test_scattered_shapes_route_to_their_nearest_winner(tool):
    tool.tune(ONE)
    shapes = scattered(30)
    enlarge(tool.database, shapes, 1)
    tool.run("merge", tool.database)
    winners = {
        (batch, kv_len): json.loads(params)
        for batch, kv_len, params in tool.query("SELECT batch, kv_len, params FROM timings")
    }
    routes = [route for route in tool.json("export")["routes"] if not route["any_length"]]
    for batch, _ in shapes:
        for _, kv_len in shapes:
            nearest = min(
                shapes, key=lambda shape: abs(math.log(shape[0] / batch)) + abs(math.log(shape[1] / kv_len))
            )
            params = [
                route["params"]
                for route in routes
                if route["batch_min"] <= batch <= route["batch_max"]
                and route["kv_len_min"] <= kv_len <= route["kv_len_max"]
            ]
            in_reach = 0.5 < batch / nearest[0] < 2 and 0.5 < kv_len / nearest[1] < 2
            assert params == [winners[nearest]] or (not params and not in_reach)


def test_a_table_loads_however_it_is_indented_and_encoded(tool):
    tool.tune(ONE.replace("64", "[1000, 8192]") + "soft_cap: 30.5", "--label", "Été")
    clean = tool.run("export").stdout
    indented = json.dumps(json.loads(clean), indent=4, sort_keys=True)
    for content in [indented, clean.encode("utf-16"), clean.encode("utf-8-sig"), clean.replace("\n", "\r\n")]:
        assert tool.run("export", "--table", tool.write(content, "routes é.json")).stdout == clean

    for written, cause in [
        ('"heads":8', "edited"),
        ('"heads":"four"', "route 1: "),
        ('"tails":4', "route 1: a field is missing"),
    ]:
        edited = tool.write(clean.replace('"heads":4', written), "edited.json")
        assert cause in tool.run("export", "--table", edited, code=2).stderr
