"""Renders Matplotlib figures as image files and as inline SVG."""

import base64
import io
import re
import warnings
from typing import Any

from merlinpy.engine.extras import require_extra

with require_extra("plot", "a report or figure"):
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from PIL import Image


# Omitting the date makes the output reproducible.
_METADATA: dict[str, Any] = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": {"CreationDate": None},
    "png": {},
}
_EXCESS_DIGITS = re.compile(r"(?<=\.\d\d)\d+")  # digits beyond 0.01 pt, which are invisible on screen


class Plot(Figure):
    """A figure that renders without pyplot, also in a notebook."""

    def render_image(self, image_format: str, dpi: int = 300) -> bytes:
        """Render the figure in `image_format`. PDFs embed TrueType fonts, because publishers reject Type 3."""
        return self._render_bytes(image_format, dpi, {"pdf.fonttype": 42, "svg.hashsalt": "merlinpy"})

    def render_inline_svg(self, key: str) -> str:
        """Return an <svg> element whose text the browser renders. `key` makes its ids unique within the page."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            svg = self._render_bytes("svg", 170, {"svg.fonttype": "none", "svg.hashsalt": key}).decode()
        start_index = svg.index("<svg")
        body = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index(">", start_index) + 1 :])
        body = re.sub(r'(?<=<path d=")[^"]*', lambda match: _EXCESS_DIGITS.sub("", " ".join(match[0].split())), body)
        body = re.sub(r'(?<=xlink:href="data:image/png;base64,)[^"]{50000,}', lambda png: _quantize_png(png[0]), body)
        width, height = self.get_size_inches() * 72
        return f'<svg role="img" viewBox="0 0 {width:g} {height:g}">{body}'

    def _render_bytes(self, image_format: str, dpi: int, settings: dict[Any, Any]) -> bytes:
        buffer = io.BytesIO()
        with rc_context(settings | {"svg.image_inline": True, "savefig.bbox": None}):
            self.savefig(buffer, format=image_format, dpi=dpi, metadata=_METADATA[image_format])
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.render_image("png", 120)


def _quantize_png(png: str) -> str:
    """Convert a base64 true-colour PNG to a 128-colour palette."""
    buffer = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(png))).quantize(128).save(buffer, "png")
    return base64.b64encode(buffer.getvalue()).decode()


def sanitize_label(name: str, max_length: int = 40) -> str:
    """Strip unprintable characters from `name` and truncate it. The figure must also disable `parse_math`."""
    text = "".join(filter(str.isprintable, name))
    return text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[-(max_length // 2 - 1) :]}"
