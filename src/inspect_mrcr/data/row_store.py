"""The row store: one zip file in the cache for each source, with an index and a member for each row.

Being one file, it is put in place by one rename. Zip's checksums show damage, and a damaged or
outdated store is built again.
"""

import json
from zipfile import BadZipFile, ZipFile

import zstandard

from inspect_mrcr._util.console import progress
from inspect_mrcr._util.errors import MrcrError
from inspect_mrcr._util.files import cache_folder, cache_lock, replacing, text_sha256
from inspect_mrcr._util.tables import parquet_footer
from inspect_mrcr.data.indexing import Entry, index_rows
from inspect_mrcr.data.provenance import Provenance, as_damaged, identify
from inspect_mrcr.data.sources.source import Lab, Source, parse_messages
from inspect_mrcr.rules.conversation import Message

# Raise this whenever the layout, or what indexing works out, changes.
STORE_FORMAT = 4
_INDEX = "index.json"
_DAMAGE = (OSError, EOFError, BadZipFile, KeyError, ValueError, RuntimeError, zstandard.ZstdError)


class RowStore:
    provenance: Provenance
    entries: list[Entry]

    def __init__(self, lab: Lab, source: Source) -> None:
        self.lab, self.source = lab, source
        self._archive: ZipFile | None = None
        self._path = cache_folder() / "rows" / f"{text_sha256(f'{STORE_FORMAT} {lab.task} {source.name}')[:32]}.zip"
        if not self._open():
            with cache_lock(self._path):
                if not self._open():  # another process may have built it while this one waited
                    self._build()

    def messages(self, entry: Entry) -> list[Message]:
        try:
            prompt = self._read(entry.member)
        except _DAMAGE:
            self._close()
            with cache_lock(self._path):
                self._build(same_as=self.provenance)
            prompt = self._read(entry.member)
        return parse_messages(prompt)

    def _read(self, member: str) -> bytes:
        if not self._archive:
            raise FileNotFoundError(self._path)
        return zstandard.decompress(self._archive.read(member))

    def _open(self) -> bool:
        """A good store stays open, so a run is safe from the cache being cleared or rebuilt under it."""
        try:
            self._archive = ZipFile(self._path)
            index = json.loads(self._read(_INDEX))
        except _DAMAGE:
            index = None
        if not index or index["stamp"] != self.source.stamp:
            self._close()
            return False
        self.provenance = Provenance(**index["provenance"])
        self.entries = [Entry(**entry) for entry in index["entries"]]
        return True

    def _close(self) -> None:
        """Windows can't replace a file that is open."""
        if self._archive:
            self._archive.close()
        self._archive = None

    def _build(self, same_as: Provenance | None = None) -> None:
        files = self.source.files()
        provenance, prepared = identify(self.lab, self.source, files)
        if same_as and same_as.sha256 != provenance.sha256:
            raise MrcrError("The cache is damaged and the data has changed since this run began. Start a new run.")
        total = sum(footer.num_rows for footer in map(parquet_footer, files) if footer) or None
        with (
            replacing(self._path) as scratch,
            ZipFile(scratch, "w") as archive,
            progress("Indexing rows (once)", total) as advance,
        ):

            def write(member: str, text: str) -> None:
                archive.writestr(member, zstandard.compress(text.encode(errors="surrogatepass"), level=1))
                advance(1)

            indexed = index_rows(self.lab, self.source, files, prepared, keep=write)
            if not (self.source.is_publishers or all(entry.is_solvable for entry in indexed)):
                provenance = as_damaged(self.lab, provenance)
            entries = [vars(entry) for entry in indexed]
            write(_INDEX, json.dumps({"stamp": self.source.stamp, "provenance": vars(provenance), "entries": entries}))
        if not self._open():
            raise MrcrError(f"{self._path} can't be read back. Set MRCR_CACHE_DIR to a folder on another disk.")
