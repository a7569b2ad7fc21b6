"""Times the jobs of the version on PYTHONPATH. Usage: python -m timing.version_worker"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import nonresponse as nr

from timing.serving import serve_requests


def prepare_job(request: dict[str, Any]) -> Callable[[], Any]:
    return partial(getattr(nr, request["job"]), pd.read_csv(request["path"]), **request["settings"])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    serve_requests(prepare_job)
