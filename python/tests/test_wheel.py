"""What the installed wheel holds besides the code."""

from importlib.metadata import distribution
from pathlib import Path

import fairshard

ROOT = Path(__file__).parents[2]
WHEEL = distribution("fairshard")


def test_it_has_the_licence_the_readme_and_the_version_of_the_library() -> None:
    assert WHEEL.read_text("licenses/LICENSE") == (ROOT / "LICENSE").read_text()
    assert (ROOT / "python/README.md").read_text() in (WHEEL.read_text("METADATA") or "")
    assert fairshard.__version__ == WHEEL.version
    assert f'\nversion = "{WHEEL.version}"\n' in (ROOT / "Cargo.toml").read_text()


def test_it_holds_no_path_of_the_machine_that_built_it() -> None:
    # The installer writes these itself.
    files = [f for f in WHEEL.files or [] if f.name != "direct_url.json" and f.suffix != ".pyc"]
    assert any(file.name.startswith("_native") and file.suffix != ".pyi" for file in files)
    for path in [ROOT, Path.home() / ".cargo", Path.home() / ".rustup"]:
        assert [file for file in files if bytes(path) + b"/" in file.read_binary()] == []
