"""Lets the stock fairseq run on today's Python and torch, without editing it.

fairseq is imported before ``--user-dir`` is read, and again in each spawned rank, so a .pth file calls
:func:`install` when Python starts. Nothing more is loaded until a program imports fairseq.
``POLYFEED_NO_REPAIRS=1`` turns it off.
"""

import os
import sys

TYPE_CHECKING = False  # importing typing would slow down every start of Python
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


class _RepairFinder:
    def find_spec(self, name: str, path: "Sequence[str] | None", target: object = None) -> "ModuleSpec | None":
        if not name.startswith(("fairseq.", "hydra.")):
            return None
        if "fairseq" not in sys.modules and "fairseq_cli" not in sys.modules:
            return None
        from polyfeed_repairs.repairs import find_repaired

        return find_repaired(name, path)


def install() -> None:
    if os.environ.get("POLYFEED_NO_REPAIRS", "0") not in ("", "0"):
        return
    if not any(isinstance(finder, _RepairFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _RepairFinder())
