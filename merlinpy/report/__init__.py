"""Results, their diagnosis, and reports as one HTML file or as single figures."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from merlinpy.report.run import RunReport as RunReport
else:

    def __getattr__(name: str) -> object:
        """Import `RunReport` on first use, since every run imports this package and few draw a report."""
        if name != "RunReport":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from merlinpy.report.run import RunReport

        return RunReport
