"""A study's runs on disk, in the folder `runs` of its results. Each is a file named by its key."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from photonsim.errors import InputError, writing_to
from photonsim.studies.fingerprints import digest

FORMAT_VERSION = 1
_ADVICE = "choose another folder, or pass --overwrite (overwrite=True in Python), which keeps the stored runs"

Part = Literal["record", "weights", "checkpoint"]


class _Index(BaseModel):
    format_version: int = FORMAT_VERSION
    study: str = ""
    reports: dict[str, list[tuple[str, str]]] = {}
    """For each set of runs, the name and hash of every file that was written about it."""


class Store:
    """`study` and `runs` are hashes: of the study's fields, and of the keys of all its runs."""

    def __init__(self, folder: Path, study: str, runs: str) -> None:
        self.folder, self._study, self._runs, self._files = folder, study, runs, folder / "runs"

    @contextmanager
    def claimed(self, report: Iterable[str] = (), *, overwrite: bool = False) -> Iterator[Self]:
        """Hold the folder, unless that would lose a result. `report` names the files that will be written."""
        self._check(report := list(report), overwrite)  # before anything is created
        lock = FileLock(self._files / "lock")  # the system releases it, however its holder ends
        try:
            with self._writing():
                self._files.mkdir(parents=True, exist_ok=True)
                lock.acquire(blocking=False)
            self._check(report, overwrite)
            self._write("index.json", self._index().model_copy(update={"study": self._study}))
            yield self
        finally:
            lock.release()

    def _check(self, report: list[str], overwrite: bool) -> None:
        index = self._index()
        if overwrite:
            return
        if index.study not in ("", self._study):
            raise InputError(f"{self.folder} holds a different study; {_ADVICE}")
        for name in report:
            if (found := self._written(name)) and found not in index.reports.get(self._runs, ()):
                stale = any(found in files for files in index.reports.values())
                why = "is from another study, or other data or code" if stale else "already exists"
                raise InputError(f"{self.folder / name} {why}; {_ADVICE}")

    def _index(self) -> _Index:
        path = self._files / "index.json"
        try:
            index = _Index.model_validate_json(path.read_bytes()) if path.exists() else _Index()
        except (OSError, ValidationError):
            index = None
        if index is None or index.format_version != FORMAT_VERSION:
            raise InputError(
                f"{path}: not a study's index of format version {FORMAT_VERSION}; choose another folder"
            )
        return index

    def _written(self, name: str) -> tuple[str, str] | None:
        path = self.folder / name
        with self._writing():
            return (name, digest(path.read_bytes())) if path.is_file() else None

    @contextmanager
    def reporting(self, files: Mapping[str, str]) -> Iterator[None]:
        """Around the writing of a report. Afterwards, no figure of an earlier report is left beside it."""
        index = self._index()
        earlier = {file for report in index.reports.values() for file in report}
        new = {(name, digest(text.encode())) for name, text in files.items()}
        index.reports[self._runs] = sorted({*index.reports.get(self._runs, ()), *new})
        self._write("index.json", index)
        yield
        for name, content in earlier:
            inside = (self.folder / name).resolve().is_relative_to(self.folder.resolve())
            if name not in files and inside and self._written(name) == (name, content):
                (self.folder / name).unlink()

    def read(self, key: str, part: Part) -> bytes | None:
        """None if it is not there, or is not as it was written."""
        try:
            checksum, _, content = (self._files / f"{key}.{part}").read_bytes().partition(b"\n")
        except OSError:
            return None
        return content if checksum == digest(content).encode() else None

    def write(self, key: str, part: Part, content: bytes) -> None:
        self._write(f"{key}.{part}", digest(content).encode() + b"\n" + content)

    def record(self, key: str) -> dict[str, Any] | None:
        content = self.read(key, "record")
        return None if content is None else dict(json.loads(content))

    def finish(self, key: str, record: Mapping[str, Any], weights: bytes | None = None) -> None:
        if weights is not None:
            self.write(key, "weights", weights)
        self.write(key, "record", json.dumps(record).encode())
        if "failure" not in record:
            (self._files / f"{key}.checkpoint").unlink(missing_ok=True)

    def _write(self, name: str, content: bytes | _Index) -> None:
        """Whole or not at all. Only the holder of the lock writes, so one name serves for all."""
        unfinished = self._files / "unfinished"
        with self._writing():
            with unfinished.open("wb") as file:
                file.write(content if isinstance(content, bytes) else content.model_dump_json().encode())
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self._files / name)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with writing_to(self.folder):
            try:
                yield
            except Timeout:
                raise InputError(
                    f"{self.folder} is in use by another study; wait for it, or choose another folder"
                ) from None
