"""Output that is safe for crawled text: it never acts as a terminal escape or as Rich markup."""

import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# C0 and C1 controls, line separators, the marks that reorder text, and unprintable surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line, with each control character spelled out as its escape."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def warn(message: object) -> None:
    """Write one printable line to standard error."""
    print(printable(message), file=sys.stderr, flush=True)


def console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup in strings, table cells included. Style with rich.text.Text.

    Pass crawled text through `printable` first. Piped output has no colour and is not folded.
    """
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 1000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)
