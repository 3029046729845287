"""The state on disk: one SQLite file, in which offsets and counts change together or not at all."""

import fcntl
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any
from zlib import crc32

from logwatch.model.errors import LogwatchError
from logwatch.monitor import codec
from logwatch.monitor.feed import Progress
from logwatch.monitor.ledger import Loaded, Shelved, Unsaved
from logwatch.monitor.migration import VERSION, migrated
from logwatch.monitor.records import Run, Totals, Tracked
from logwatch.read.follow.cursor import Place
from logwatch.read.sources import describe

FILE, LOCK = "state.sqlite", "lock"
_APPLICATION = int.from_bytes(b"logw", "big")
#: Every table has an id, a JSON object and that text's checksum, as SQLite keeps none of its own.
_TABLES = ("totals", "runs", "kernels", "reports", "blocks", "files", "tunings", "shelf")
_COLUMNS = "id INTEGER PRIMARY KEY, body TEXT NOT NULL, checksum INTEGER NOT NULL"


class SaveError(Exception):
    """The state could not be written. What is on disk is as it was."""


@dataclass(slots=True)
class Saved(Loaded):
    files: dict[int, tuple[Place | None, Progress]] = field(default_factory=dict)


class Store:
    def __init__(self, folder: str) -> None:
        """Lock a state folder, making it if need be, and load it into ``saved``.

        Raises:
            LogwatchError: it is in use, damaged, of a later version, or cannot be written.
        """
        self._folder = folder
        self.path = os.path.join(folder, FILE)
        #: That of the file, which is an earlier one until the first save.
        self._version = VERSION
        self._lock = self._take_lock()
        try:
            self._db = self._connect()
            try:
                self.saved = self._load()
            except BaseException:
                self._db.close()
                raise
        except BaseException as error:
            os.close(self._lock)
            if isinstance(error, OSError):
                raise LogwatchError(f"{self.path}: {describe(error)}") from error
            if isinstance(error, sqlite3.OperationalError) and "no such" not in str(error):
                raise LogwatchError(f"{self.path}: cannot open the state: {error}") from error
            if isinstance(error, sqlite3.Error | ValueError | LookupError | TypeError):
                raise self._damaged(str(error)) from error
            raise

    def save(
        self,
        totals: Totals,
        unsaved: Unsaved,
        files: Iterable[tuple[int, tuple[Place | None, Progress] | None]],
    ) -> None:
        """Write everything in one transaction.

        Raises:
            SaveError: the disk is full, say.
        """
        tables: dict[str, Iterable[tuple[int, Any]]] = {
            "totals": [(1, codec.plain(totals))],
            "runs": ((n, run and codec.run_row(run)) for n, run in unsaved.runs.items()),
            "kernels": ((n, k and codec.kernel_row(k)) for n, k in unsaved.kernels.items()),
            "reports": ((n, k and codec.report_row(k)) for n, k in unsaved.reports.items()),
            "blocks": ((n, b and codec.block_row(*b)) for n, b in unsaved.blocks.items()),
            "tunings": ((n, file and codec.plain(file)) for n, file in unsaved.tunings.items()),
            "shelf": ((n, one and codec.shelf_row(one)) for n, one in unsaved.shelf.items()),
            "files": ((n, file and codec.file_row(*file)) for n, file in files),
        }
        try:
            self._db.execute("BEGIN IMMEDIATE")
            if self._version < VERSION:
                self._migrate()
            for table, rows in tables.items():
                for number, row in rows:
                    self._write(table, number, row)
            self._db.execute("COMMIT")
        except sqlite3.Error as error:
            with suppress(sqlite3.Error):
                self._db.rollback()
            raise SaveError(f"{self.path}: {error}") from error
        self._version = VERSION

    def shelved(self, number: int, run: Run) -> Shelved | None:
        """Return a kernel from the shelf. One that cannot be read stays forgotten."""
        query = "SELECT CAST(body AS BLOB), checksum FROM shelf WHERE id = ?"
        with suppress(sqlite3.Error):
            for body, checksum in self._db.execute(query, (number,)).fetchall():
                if crc32(body) == checksum:
                    return codec.shelved_from(number, json.loads(body), run)
        return None

    def close(self) -> None:
        self._db.close()
        os.close(self._lock)

    def _migrate(self) -> None:
        """Rewrite an earlier version's rows. It waits for a save, as the disk may be full."""
        for table in _TABLES:
            self._db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({_COLUMNS})")
            for number, body in self._db.execute(f"SELECT id, body FROM {table}").fetchall():
                row = json.loads(body)
                if (new := migrated(table, row, self._version)) is not row:
                    self._write(table, number, new)
        self._db.execute(f"PRAGMA user_version = {VERSION}")

    def _write(self, table: str, number: int, row: codec.Row | None) -> None:
        if row is None:
            self._db.execute(f"DELETE FROM {table} WHERE id = ?", (number,))
            return
        body = json.dumps(row, separators=(",", ":"))
        values = (number, body, crc32(body.encode()))
        self._db.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)", values)

    def _take_lock(self) -> int:
        try:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            lock = os.open(os.path.join(self._folder, LOCK), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            reason = "not a folder" if isinstance(error, FileExistsError) else describe(error)
            raise LogwatchError(f"{self._folder}: cannot keep the state here: {reason}") from error
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(lock)
            if isinstance(error, BlockingIOError):
                problem = "another watcher is already using this state. Stop it, or choose another"
            else:
                problem = f"cannot lock the state ({describe(error)}). Choose a local disk with"
            raise LogwatchError(f"{self._folder}: {problem} --state.") from error
        return lock

    def _connect(self) -> sqlite3.Connection:
        if not os.path.lexists(self.path):
            self._create()
        # It holds lines of the logs. SQLite gives its journal the same mode.
        with suppress(PermissionError):  # another user's file, which is theirs to share
            os.chmod(self.path, 0o600)
        # By hand, as SQLite would take an empty file for a new database.
        with open(self.path, "rb") as file:
            header = file.read(100)
        if not header.startswith(b"SQLite format 3\0") or len(header) < 100:
            raise self._damaged("it is not an SQLite file")
        if int.from_bytes(header[68:72], "big") != _APPLICATION:
            raise self._damaged("it is another program's database")
        # A rollback journal, unlike a write-ahead log, needs no space to be opened on a full disk.
        return sqlite3.connect(
            self.path, timeout=0.2, isolation_level=None, check_same_thread=False
        )

    def _create(self) -> None:
        """Make the file under another name, so that a kill leaves a whole one or none."""
        draft = f"{self.path}.new"
        for leftover in (draft, f"{draft}-journal"):
            with suppress(FileNotFoundError):
                os.unlink(leftover)
        tables = "".join(f"CREATE TABLE {table} ({_COLUMNS});" for table in _TABLES)
        marks = f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {VERSION};"
        with closing(sqlite3.connect(draft, isolation_level=None)) as db:
            db.executescript(f"BEGIN; {marks} {tables} COMMIT;")
        os.rename(draft, self.path)

    def _load(self) -> Saved:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise LogwatchError(
                f"{self.path}: a later logwatch wrote this state (version {version}, and this one "
                f"reads up to {VERSION}). It is left as it is. Upgrade, or choose another --state."
            )
        if version < 1:
            raise self._damaged("it has no version")
        self._version = version
        (verdict,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise self._damaged(" ".join(verdict.split()))
        saved = Saved()
        for _, row in self._rows("totals", saved):
            saved.totals = codec.totals_from(row)
        runs = {number: codec.run_from(number, row) for number, row in self._rows("runs", saved)}
        kernels: dict[int, Tracked] = {}
        for number, row in self._rows("kernels", saved):
            kernel = kernels[number] = codec.kernel_from(number, row, runs)
            kernel.run.kernels[kernel.label] = kernel
        for number, row in self._rows("reports", saved):
            codec.report_into(kernels[number], row)
        for number, row in self._rows("blocks", saved):
            owner, block = codec.block_from(row)
            kernels[owner].blocks[number] = block
        if not all(kernel.blocks for kernel in kernels.values()):
            raise self._damaged("a kernel's blocks are missing")
        for number, row in self._rows("shelf", saved) if version > 1 else ():
            saved.shelf.setdefault(runs[row["run"]], []).append(number)
        saved.runs = list(runs.values())
        saved.tuning_files = [codec.tuning_from(row) for _, row in self._rows("tunings", saved)]
        saved.files = {number: codec.file_from(row) for number, row in self._rows("files", saved)}
        return saved

    def _rows(self, table: str, saved: Saved) -> Iterator[tuple[int, codec.Row]]:
        query = f"SELECT id, CAST(body AS BLOB), checksum FROM {table} ORDER BY id"
        for number, body, checksum in self._db.execute(query):
            if crc32(body) != checksum:
                raise self._damaged(f"row {number} of {table} fails its checksum")
            saved.free_id = max(saved.free_id, number + 1)
            if (row := migrated(table, json.loads(body), self._version)) is not None:
                yield number, row

    def _damaged(self, cause: str) -> LogwatchError:
        return LogwatchError(
            f"{self.path}: the state is damaged ({cause}). It is left as it is. Restore it, or "
            "move the folder away to count the logs afresh."
        )
