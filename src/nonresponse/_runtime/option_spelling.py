"""Spell the options in messages for their reader: `--max-factor` in the command, and `max_factor=` in Python.

Source code always writes the command's flags. The public functions translate them on the way out.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from nonresponse._runtime.option_table import BOOLEAN_OPTIONS, OPTION_CHOICES
from nonresponse.exceptions import InputError
from nonresponse.findings import Finding, Findings

_keeps_cli_flags = ContextVar("keeps_cli_flags", default=False)

# An apostrophe inside a word neither opens nor closes a quotation.
_QUOTED = r"""(?<!\w)'.*?'(?!\w)|(?<!\w)".*?"(?!\w)"""
_FLAG = r"(?<![^\s(])--(?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/\\-]|\.\w)"
_WORD = r"""(?!--)[^\s'"(]\S*?(?=[.,;:)]*(?:\s|$))"""
_TOKEN = re.compile(rf"{_QUOTED}|{_FLAG}(?: (?:(?P<quoted>{_QUOTED})|(?P<word>{_WORD})))?", re.DOTALL)
_STRING_LITERAL = r"""(?:"[^"]*"|'[^']*')"""
_REPEATED_KEYWORD = re.compile(rf"\b(?P<keyword>\w+)={_STRING_LITERAL}(?: (?P=keyword)={_STRING_LITERAL})+")
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?")


@contextmanager
def keep_cli_flags() -> Iterator[None]:
    """Turn translation off, so that messages name the command's flags."""
    token = _keeps_cli_flags.set(True)
    try:
        yield
    finally:
        _keeps_cli_flags.reset(token)


def translate_message(message: str) -> str:
    """Return `message` with each known flag outside quotes as a Python keyword, unless in `keep_cli_flags`."""
    if _keeps_cli_flags.get():
        return message
    return _REPEATED_KEYWORD.sub(_merge_repeated_keyword, _TOKEN.sub(_translate_token, message))


def translate_findings(findings: Findings) -> Findings:
    """Return a copy of `findings` with `translate_message` applied to each message."""
    return Findings(Finding(translate_message(item.message), item.code, item.severity) for item in findings)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Apply `translate_message` to any `InputError` that is raised. This is also a decorator."""
    try:
        yield
    except InputError as error:
        error.args = (translate_message(str(error)),)
        raise


def _translate_token(match: re.Match[str]) -> str:
    keyword = (match["name"] or "").replace("-", "_")
    if keyword not in OPTION_CHOICES:
        return match[0]
    following_text = match.string[match.end("name") : match.end()]
    if keyword in BOOLEAN_OPTIONS:
        return f"{keyword}=True{following_text}"
    if match["quoted"]:
        return f"{keyword}={match['quoted']}"
    word = match["word"]
    if not word or not _is_option_value(word, keyword, match.string):
        return f"{keyword}={following_text}"
    return f"{keyword}={word}" if _NUMBER.fullmatch(word) else f'{keyword}="{word}"'


def _merge_repeated_keyword(match: re.Match[str]) -> str:
    """Return the values as one list, because a flag can be repeated but a keyword cannot."""
    return f"{match['keyword']}=[{', '.join(re.findall(_STRING_LITERAL, match[0]))}]"


def _is_option_value(word: str, keyword: str, message: str) -> bool:
    """Return whether `word`, which follows the flag of `keyword` in `message`, is its value and not prose."""
    is_plain_word = word.isalpha() and word.islower()
    is_quoted_name = f"'{word}'" in message
    return not is_plain_word or is_quoted_name or word in ("none", *OPTION_CHOICES[keyword])
