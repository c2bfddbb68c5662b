"""Reads a file of tokens that white space separates."""

from collections import deque
from collections.abc import Callable, Iterator

from merlinpy.engine.errors import ConfigError
from merlinpy.engine.io.input import read_text

_MAX_TOKEN_LENGTH = 100  # characters


def iterate_token_lines(path: str, max_bytes: int) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the tokens of each line that has any. `#` starts a comment."""
    for line_number, line in enumerate(read_text(path, max_bytes).splitlines(), 1):
        if tokens := line.partition("#")[0].split():
            yield line_number, tokens


class TokenReader:
    """Reads tokens regardless of lines, as C++ streams do. `line_number` is that of the last token read."""

    def __init__(self, path: str, max_bytes: int) -> None:
        self.path = path
        self.line_number = 1
        self._lines = iterate_token_lines(path, max_bytes)
        self._tokens: deque[str] = deque()

    def count_line_tokens(self) -> int:
        """Return the number of unread tokens on the first line that has any, or 0 at the end of the file."""
        if not self._tokens:
            self.line_number, tokens = next(self._lines, (self.line_number, []))
            self._tokens += tokens
        return len(self._tokens)

    def read_value[T](self, name: str, convert: Callable[[str], T]) -> T:
        """Convert the next token. `name` describes it in an error."""
        if not self.count_line_tokens():
            raise self.make_error(f"the file ends before {name}.")
        if len(self._tokens[0]) > _MAX_TOKEN_LENGTH:
            raise self.make_error(f"{name} has more than {_MAX_TOKEN_LENGTH} characters.")
        try:
            return convert(self._tokens.popleft())
        except ConfigError as error:
            raise self.make_error(f"{name}: {error}") from None

    def list_notes(self, records: str) -> tuple[str, ...]:
        """Return a note if another record follows the `records` that the file's header has announced."""
        if self.count_line_tokens() and self._tokens[0].isdecimal():
            return (f"{self.path} declares {records}, so it is not read from line {self.line_number} on.",)
        return ()

    def make_error(self, text: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {self.line_number}: {text}")
