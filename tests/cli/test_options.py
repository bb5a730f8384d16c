import pytest


@pytest.mark.parametrize(
    ("words", "typed", "meant"),
    [
        ("--shapse quick", "--shapse", "--shapes"),
        ("--shapes quick --kv-fromat fp8", "--kv-fromat", "--kv-format"),
        ("-shapes quick", "-shapes", "--shapes"),
        ("--bakend cpu devices", "--bakend", "--backend"),
        ("shapes --modle=config.json", "--modle", "--model"),
        ("shapes --page 16 quick", "--page", "--page-size"),
        ("replay --shapes quick --trcae log.csv", "--trcae", "--trace"),
        ("route --batch-size 4 --kv-len 1k", "--batch-size", "--batch"),
        ("export --fromat json", "--fromat", "--format"),
        ("memory --parameter 8B", "--parameter", "--parameters"),
        *(
            (f"{command} --jsno value", "--jsno", "--json")
            for command in ("kernels", "check", "merge", "compare", "report", "submit", "leaderboard")
        ),
    ],
)
def test_a_misspelt_option_is_named_with_the_nearest(tool, words, typed, meant):
    assert f"unknown option '{typed}'; did you mean '{meant}'?" in tool.run(*words.split(), code=2).stderr


def test_a_misspelt_command_is_named_with_the_nearest(tool):
    assert "unknown command 'exprot'; did you mean 'export'?" in tool.run("exprot", code=2).stderr


def test_values_and_files_may_look_like_options(tool):
    suite = tool.write("batch: 1\nkv_len: 4", "-suite.yaml")
    assert tool.json("shapes", "--shapes", suite) == tool.json("--shapes", suite, "shapes")
    assert "'-1' is not a number" in tool.run("shapes", "quick", "--tp", -1, code=2).stderr
