"""Parquet, through Arrow. Only the columns that are asked for become Python's values."""

from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow
from pyarrow import parquet

from . import limits
from .batch import ABSENT, ROWS, Batch, NumberedPlaces, Unreadable


class ParquetBatch(Batch):
    def __init__(self, table: Any, first_row: int) -> None:
        self._table, self.fields = table, table.schema.names
        self.places = NumberedPlaces("row", range(first_row, first_row + len(table)))

    def values(self, name: str) -> list[Any]:
        if (times := self.fields.count(name)) != 1:
            return [Unreadable("appears twice") if times else ABSENT] * len(self.places)
        column = self._table.column(name)
        if pyarrow.types.is_decimal(column.type) or pyarrow.types.is_float16(column.type):
            column = column.cast("float64")
        return column.to_pylist()


def parquet_batches(
    stream: IO[bytes], size: int, reached: Callable[[float], None]
) -> Iterator[Batch]:
    """It tells the share of the rows that have been read."""
    try:
        file = parquet.ParquetFile(stream)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        expanded = sum(each.total_byte_size + limits.ITEM_BYTES * each.num_rows for each in groups)
        limits.check_expansion(size, expanded)
        done = 0
        for table in file.iter_batches(ROWS):
            yield ParquetBatch(table, done + 1)
            done += len(table)
            reached(done / file.metadata.num_rows)
    except (pyarrow.ArrowException, OSError) as fault:
        raise ValueError(f"as Parquet: {fault}") from None
