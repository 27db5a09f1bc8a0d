"""What `.explain()` returns: text that shows itself well wherever it lands."""

from __future__ import annotations

import os
from typing import Any

from tapec.inspection.markup import as_fragment, as_page
from tapec.inspection.report import Report
from tapec.inspection.text import as_text
from tapec.system import files


class Explanation(str):
    """The account of a derivative. It is a string, and HTML in a notebook."""

    _report: Report

    def __new__(cls, report: Report) -> Explanation:
        explanation = super().__new__(cls, as_text(report))
        explanation._report = report
        return explanation

    def __reduce__(self) -> tuple[Any, ...]:
        return Explanation, (self._report,)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return as_fragment(self._report)

    def html(self) -> str:
        """Return a page that shows the function and its adjoint side by side.

        Returns
        -------
        str
            HTML that loads nothing else.

        Examples
        --------
        >>> import tapec
        >>> def cube(x):
        ...     return x * x * x
        >>> "grad_cube" in tapec.grad(cube).explain(2.0).html()
        True
        """
        return as_page(self._report)

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write the page that `html` returns.

        Parameters
        ----------
        path : str or path-like
            The file to write, which must not be one that the page quotes.

        Examples
        --------
        >>> import tapec
        >>> import tempfile
        >>> def cube(x):
        ...     return x * x * x
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tapec.grad(cube).explain(2.0).write_html(f"{folder}/cube.html")
        """
        page = self.html().encode("utf-8", "xmlcharrefreplace")
        files.write_whole(path, page, [excerpt.file for excerpt in self._report.excerpts])
