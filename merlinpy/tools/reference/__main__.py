"""Regenerates the files of a source tree that derive from the declarations: the reference page and the type stub."""

from pathlib import Path

from merlinpy.tools.reference.entries import list_entries
from merlinpy.tools.reference.render import format_markdown
from merlinpy.tools.reference.stub import format_stub

_ROOT = Path(__file__).parents[3]
(_ROOT / "docs/components.md").write_text(format_markdown(list_entries(), preface=True) + "\n", encoding="utf-8")
(_ROOT / "merlinpy/__init__.pyi").write_text(format_stub(), encoding="utf-8")
