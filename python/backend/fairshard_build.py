"""Builds with maturin, but keeps the paths of the building machine out of the wheel.

The compiler puts the path of each source file into panic messages. Only a flag can change that, and
the flag must name the path, which no configuration file knows.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

SEPARATOR = "\x1f"


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    # In a checkout the library is above this project, and in a source archive it is at its root.
    project = Path.cwd()
    library = project.parent if (project.parent / "src/lib.rs").exists() else project
    cargo = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    rustup = os.environ.get("RUSTUP_HOME", Path.home() / ".rustup")
    names = {library: "fairshard", cargo: "cargo", rustup: "rustup"}

    given = os.environ.get("CARGO_ENCODED_RUSTFLAGS")
    flags = given.split(SEPARATOR) if given else os.environ.get("RUSTFLAGS", "").split()
    flags += [f"--remap-path-prefix={path}={name}" for path, name in names.items()]
    os.environ["CARGO_ENCODED_RUSTFLAGS"] = SEPARATOR.join(flags)
    wheel: str = maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    return wheel
