"""Attribute the errors and findings of shared readers to the reference, and name the reference's options in them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from nonresponse._runtime.option_spelling import keep_cli_flags
from nonresponse.exceptions import InputError
from nonresponse.findings import Finding, Findings

_FLAG = re.compile(r"--(?:base-(?=weight)|(?=(?:replicate-\w+|strata|psu|variance|fay|df|sheet|decimal)\b))")
# The reference has no option for a finite population correction.
_FPC_ADVICE = re.compile(r" [^.]*--fpc\.")


@contextmanager
def attribute_to_reference(findings: Findings) -> Iterator[Findings]:
    """Yield a list whose findings are reworded and added to `findings`. Reword any `InputError` too."""
    reference_findings = Findings()
    try:
        with keep_cli_flags():
            yield reference_findings
    except InputError as error:
        raise InputError(_reword_message(str(error))) from None
    findings.add_all(Finding(_reword_message(item), item.code, item.severity) for item in reference_findings)


def _reword_message(message: str) -> str:
    return f"In the reference: {_FLAG.sub('--reference-', _FPC_ADVICE.sub('', message))}"
