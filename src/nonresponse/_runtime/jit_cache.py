"""numba's on-disk cache, changed so that a damaged entry is a cache miss."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pickle import loads
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_CHECKSUM_SIZE = 4


class VerifiedFunctionCache(FunctionCache):
    """A function cache that verifies each entry's checksum before it is loaded."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFile(self._cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base class imports numba's implementation of all of NumPy here. Only compiling needs that, and does it.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


class _VerifiedCacheFile(IndexDataCacheFile):
    """Data files end in a checksum, since damaged machine code can still be unpickled, and would then run."""

    def save(self, key: Any, data: Any) -> None:
        # With a full disk or a read-only cache file, the compiled function still works in this process.
        with suppress(OSError):
            super().save(key, data)

    def _dump(self, value: Any) -> bytes:
        payload: bytes = super()._dump(value)
        return payload + _compute_checksum(payload)

    def _load_index(self) -> Any:
        # Unpickling damaged bytes can raise any exception.
        with suppress(Exception):
            return dict(super()._load_index())
        return {}

    def _load_data(self, name: str) -> Any:
        content = Path(self._data_path(name)).read_bytes()
        payload, checksum = content[:-_CHECKSUM_SIZE], content[-_CHECKSUM_SIZE:]
        return loads(payload) if payload and checksum == _compute_checksum(payload) else None


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_SIZE)
