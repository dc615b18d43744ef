"""Plain text, a sentence on each line. A line's number is its id."""

from collections.abc import Iterator

from polyfeed.manifest._cells import on_one_line
from polyfeed.manifest._decoding import Fault, TextFile
from polyfeed.manifest._listing import Entry, open_listing
from polyfeed.manifest._request import Request
from polyfeed.manifest._rows import Manifest, Row


def open_plain_text(file: TextFile, request: Request) -> Manifest:
    def read(_: list[str]) -> Iterator[Entry]:
        for number, line in file.filled_lines():
            yield number, line if isinstance(line, Fault) else Row(number, str(number), text=on_one_line(line))

    return open_listing(request, file.path, [file], ["plain text"], read)
