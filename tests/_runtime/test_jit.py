import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nonresponse._runtime.jit import jit_kernel, make_array_type

KERNELS = """
from nonresponse._runtime.jit import jit_kernel

@jit_kernel("float64")
def halve_value(value):
    return value / 2

@jit_kernel("int64")
def count_steps(count):
    return 0.0 if count == 0 else halve_value(2) + count_steps(count - 1)
"""
CALL_KERNELS = """
import sys
from kernels import count_steps, halve_value
print(count_steps(3), *map(str, halve_value.signatures), "numba.np.linalg" in sys.modules)
"""


def add_values(values):
    return values.sum()


@jit_kernel("float64")
def negate_value(value):
    return -value


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return jit_kernel(make_array_type("float64"))(add_values)


def test_concurrent_first_calls_compile_the_declared_signature_once(kernel):
    assert not kernel.signatures
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(kernel, np.ones((4, 3)))) == [3.0] * 4
    assert kernel.signatures == [(make_array_type("float64"),)]
    assert kernel.stats.cache_misses.total() == 1


def test_first_call_with_another_type_is_rejected(kernel):
    with pytest.raises(TypeError, match="No matching definition"):
        kernel(np.ones(3, np.float32))


def test_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(negate_value)) is negate_value


def test_called_kernel_keeps_its_signature_and_a_cached_caller_loads_nothing_else(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    command = [sys.executable, "-c", CALL_KERNELS]
    outputs = [subprocess.check_output(command, cwd=tmp_path, text=True).strip() for _ in range(2)]
    assert outputs == ["3.0 (float64,) True", "3.0 False"]
