import struct

import pytest

from nonresponse._runtime.jit import jit_kernel


def add_offset(value):
    return value + 12345.0


def compile_kernel():
    """Return the kernel's result, and whether it came from the cache."""
    compiled = jit_kernel("float64")(add_offset)
    return compiled(1.0), bool(compiled.stats.cache_hits)


def change_constant(content):
    """The entry can still be unpickled, but its machine code would give a wrong result."""
    constant, other_constant = (struct.pack("d", value) for value in (12345.0, 54321.0))
    return content.replace(constant, other_constant)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert compile_kernel() == (12346.0, False)
    return tmp_path


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"], ids=["index", "data"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda content: content[: len(content) // 2], lambda content: bytes(len(content))],
    ids=["empty", "truncated", "zeroed"],
)
def test_a_damaged_cache_is_recompiled_once(cache_directory, pattern, damage):
    (path,) = cache_directory.rglob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert compile_kernel() == (12346.0, False)
    assert compile_kernel() == (12346.0, True)


def test_damaged_machine_code_is_not_run(cache_directory):
    (path,) = cache_directory.rglob("*.nbc")
    path.write_bytes(change_constant(path.read_bytes()))
    assert compile_kernel() == (12346.0, False)


def test_a_cache_that_cannot_be_written_is_no_error(cache_directory):
    (path,) = cache_directory.rglob("*.nbc")
    path.unlink()
    path.mkdir()
    assert compile_kernel() == (12346.0, False)
