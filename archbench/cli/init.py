import shlex
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from archbench import files
from archbench.cli.console import AsJson, print_json, working
from archbench.errors import InputError

TEMPLATES = ("suite.yaml", "my_backbone.py")


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write a commented suite and a small backbone to start from."""
    paths = [folder / name for name in TEMPLATES]
    with working():
        files.check_writable("init", folder)
        if taken := [str(path) for path in paths if path.exists()]:
            raise InputError(f"{' and '.join(taken)} would be overwritten. Give `init` another folder.")
        for path in paths:
            files.write(path, (resources.files("archbench_suites") / "start" / path.name).read_bytes())
    if as_json:
        print_json({"files": list(map(str, paths))})
    else:
        print(f"Wrote {' and '.join(map(str, paths))}. Next:\n  archbench run {shlex.quote(str(paths[0]))}")
