"""The option in conftest.py with which CI refuses skipped tests."""

import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.parametrize(("options", "summary"), [([], "2 skipped"), (["--fail-on-skip"], "1 failed, 1 error")])
def test_skips_fail_only_with_the_option(tmp_path, options, summary):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    # The real module takes seconds to import.
    (tmp_path / "support.py").write_text("simulate_survey = None", encoding="utf-8")
    (tmp_path / "test_function.py").write_text("import pytest\ndef test_skip(): pytest.skip()", encoding="utf-8")
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('absent_module')", encoding="utf-8")
    arguments = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *options]
    environment = os.environ | {"PYTEST_ADDOPTS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    process = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert summary in process.stdout
    assert process.returncode == len(options)
