"""Keep the cyclic garbage collector from scanning what imports create."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Collect nothing in this context, and then move all objects to the oldest generation. Use it around imports."""
    # The application manages the collector itself.
    if not gc.isenabled() or gc.get_freeze_count():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.enable()
