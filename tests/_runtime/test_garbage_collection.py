import gc
import weakref

import pytest

from nonresponse._runtime.garbage_collection import pause_garbage_collection


class Cycle:
    def __init__(self):
        self.reference = self


def test_collection_resumes_after_an_error_and_frees_earlier_garbage():
    with pytest.raises(ImportError), pause_garbage_collection():
        reference = weakref.ref(Cycle())
        raise ImportError
    assert gc.isenabled()
    gc.collect()
    assert reference() is None


def test_disabled_collector_stays_disabled():
    gc.disable()
    try:
        with pause_garbage_collection():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()
