"""Reading the audio of an indexed row, for every stream that has audio."""

from polyfeed._row_audio import read_row
from polyfeed.audio._wave import Samples
from polyfeed.errors import DataError, RowError
from polyfeed.manifest import Row
from polyfeed.manifest._index import RowIndex


def load_indexed(source: str, index: RowIndex, number: int, row: Row, sample_rate: int) -> Samples:
    """The plan was made from the index's ``samples``, so audio of another length is a fault."""
    try:
        wave = read_row(row, sample_rate)
    except DataError as error:
        raise RowError(source, row.line, str(error)) from None
    if len(wave) != (indexed := index["samples"][number]):
        index.forget()
        cause = f"{row.audio}: has {len(wave)} samples and had {indexed} when indexed; a new run indexes it again"
        raise RowError(source, row.line, cause)
    return wave
