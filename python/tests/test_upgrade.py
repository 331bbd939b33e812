"""The programs in the manual of release f1cb401. See `tests/upgrade/main.rs`."""

import runpy
from pathlib import Path

import pytest

FROZEN = Path(__file__).parents[2] / "tests/upgrade"


@pytest.mark.parametrize(
    ("program", "printed"),
    [
        ("readme", {"train.1 n1 gpu:{g0}": 1, "train.2 n1 gpu:{g1}": 1}),
        ("state_directory", {"start sweep.": 4, "because of guarantee": 2, "start train.": 2}),
        ("simulate", {"Name: wait_seconds": 1}),
    ],
)
def test_it_still_runs(
    program: str,
    printed: dict[str, int],
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    capsys: pytest.CaptureFixture[str],
) -> None:
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(FROZEN / "examples")
    runpy.run_path(str(FROZEN / f"python/{program}.py"))
    output = capsys.readouterr().out
    assert {text: output.count(text) for text in printed} == printed
