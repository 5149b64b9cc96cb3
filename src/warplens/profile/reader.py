"""Opens a stored profile. Nothing in it is executed, and nothing in it is changed."""

from __future__ import annotations

import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from warplens.profile.directory import ProfileError, Shard, find_shards
from warplens.profile.metrics import LEVELS
from warplens.profile.schema import TABLES
from warplens.profile.writer import arrow_schema, write_tables

_BATCH_ROWS = 8192
_DAMAGE = (OSError, ValueError, LookupError, TypeError, struct.error, pa.ArrowException)


class Profile:
    """The tables of a run that did not finish are recovered from its logs, in a temporary place."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        with self._reading("its run records"):
            shards = find_shards(self.path)
            self.runs = [shard.read_run() for shard in shards]
            self.level = min((run.level for run in self.runs), key=LEVELS.index)
        with self._reading("its logs"):
            self._shards = [
                self._recover(shard, run.level) if shard.logs.is_dir() else shard
                for shard, run in zip(shards, self.runs, strict=True)
            ]

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except PermissionError as error:
            raise ProfileError(f"Cannot read {error.filename}: permission denied.") from None
        except _DAMAGE as error:
            raise ProfileError(
                f"The profile {self.path} is damaged: {what} cannot be read "
                f"({str(error).partition(chr(10))[0]}). Copy it again, or run the program again."
            ) from None

    def _recover(self, shard: Shard, level: str) -> Shard:
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="warplens-")
        recovered = Shard(Path(self._scratch.name), shard.name)
        write_tables(shard.logs, recovered, level)
        return recovered

    def files(self, table: str) -> list[Path]:
        """The Parquet files of a table, each checked to have the table's columns."""
        paths = [shard.table(table) for shard in self._shards]
        with self._reading(f"its table {table}"):
            for path in paths:
                found = pq.read_schema(path)
                for field in arrow_schema(table, self.level):
                    if found.field(field.name).type != field.type:
                        raise ValueError(f"column {field.name} has the wrong type")
        return paths

    def rows(self, name: str, columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        """For tables that grow with the run's length: only a piece is in memory at a time."""
        paths = self.files(name)
        with self._reading(f"its table {name}"):
            for path in paths:
                file = pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False)
                for batch in file.iter_batches(
                    _BATCH_ROWS, columns=list(columns), use_threads=False
                ):
                    yield from zip(*(batch[column].to_pylist() for column in columns), strict=True)

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """One of `TABLES`, over all shards."""
        if name not in TABLES:
            raise ProfileError(f"A profile has no table {name}. It has {', '.join(TABLES)}.")
        wanted = list(columns or arrow_schema(name, self.level).names)
        paths = self.files(name)
        with self._reading(f"its table {name}"):
            return pa.concat_tables(
                pq.ParquetFile(path, page_checksum_verification=True).read(
                    wanted, use_threads=False
                )
                for path in paths
            )
