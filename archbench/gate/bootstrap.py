"""The script by which another Python becomes a worker: `python bootstrap.py ADDRESS HARNESS ZOO`.

The last two are `__init__` files. This archbench measures both sides, whichever that environment has.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Client


class _Provider:
    def __init__(self, name: str, file: str) -> None:
        self.name, self.file = name, file

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, self.file) if name == self.name else None


def main(address: str, harness: str, zoo: str) -> None:
    sys.dont_write_bytecode = True
    sys.meta_path.insert(0, _Provider("archbench", harness))
    sys.meta_path.append(_Provider("archbench_zoo", zoo))  # the environment's own comes first
    with Client(address) as pipe:
        try:
            order = pipe.recv()
            import archbench.gate.preload  # noqa: F401
            from archbench.gate.worker import serve
        except ImportError as error:
            pipe.recv()
            pipe.send(
                ("input", f"{sys.executable} cannot run archbench ({error}). Install archbench there too")
            )
            return
        serve(pipe, order)


if __name__ == "__main__":
    main(*sys.argv[1:])
