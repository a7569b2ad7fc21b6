"""Recognises direct identifiers, by a column's content alone or by its name or label together with its content.

A name is never enough: `phone` may record who owns one, and `state_name` identifies nobody.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from nonresponse.data.codebook import get_codebook_entry

# Patterns are matched against at most this many distinct values.
_MAX_MATCHED_VALUES = 2_000
# The most distinct values of an answer scale, and of a list of answer options.
_MAX_SCALE_SIZE = 5
_MAX_LIST_SIZE = 20

_EMAIL = r"[\w.+-]@[\w-]+(?:\.[\w-]+)*\.[^\W\d]{2,}"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IP_ADDRESS = rf"(?:{_OCTET}\.){{3}}{_OCTET}|(?:[0-9a-f]{{0,4}}:){{4,7}}[0-9a-f]{{1,4}}"
_FORMATTED_PHONE = (
    r"\+\d[\d ()./-]{7,}\d|\(\d{2,5}\) ?\d[\d -]{5,}\d|(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}"
    r"|0[1-9]\d{1,3}[ /-]\d{3,4}[ -]?\d{3,4}|0[1-9](?:[ .]\d\d){4}"
)
_ACCOUNT_NUMBER = r"\d{3}-\d\d-\d{4}|\d{3}\.\d{3}\.\d{3}-\d\d|[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7} ?[A-Z0-9]{0,3}"
_STREET_ADDRESS = (
    r"(?i)\d+\w?,? .*\b(?:street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|court|close|way|rue|chemin)\b.*"
    r"|.*(?:stra(?:ß|ss)e|str\.|weg|gasse|platz|straat|laan|gatan|vägen|vej|veien) ?\d+.*"
    r"|(?:calle|avenida|rua|via|viale|piazza|ul\.|ulica|ул\.|улица) .*\d.*"
)
_FULL_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?.*|\d\d?[-/. ]\w+[-/. ]\d{2,4}|(?:19|20)\d{6}"
_FULL_NAME = r"[^\W\d_][^\W\d_]*(?:[ ,.'\u2019-]+[^\W\d_]+){1,3}"


def _normalize_words(text: str) -> str:
    """Split `text` at punctuation, digits and camelCase boundaries, into lower-case words without accents."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", text)
    letters = (letter for letter in unicodedata.normalize("NFKD", spaced) if not unicodedata.combining(letter))
    return " ".join(re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", "".join(letters)).casefold()))


class _ColumnProfile:
    """The words that describe a column, and tests of its values."""

    def __init__(self, column: pd.Series, label: str) -> None:
        self.column = column
        self.descriptions = [_normalize_words(str(column.name)), _normalize_words(label)]

    @cached_property
    def counts(self) -> pd.Series:
        """The frequency of each distinct value, indexed by its text."""
        counts = self.column.value_counts(sort=False)
        counts.index = counts.index.astype(str).str.strip().str.removesuffix(".0")
        return counts[(counts > 0) & (counts.index != "")]

    def has_keyword(self, pattern: str) -> bool:
        return any(re.search(rf"\b(?:{pattern})\b", description) for description in self.descriptions)

    def matches_pattern(self, pattern: str, min_share: float = 0.8) -> bool:
        """Return whether at least `min_share` of the distinct values match `pattern` in full."""
        values = self.counts.index[:_MAX_MATCHED_VALUES].tolist()
        expression = re.compile(pattern)
        return bool(values) and sum(bool(expression.fullmatch(value)) for value in values) >= min_share * len(values)

    def is_nearly_unique(self) -> bool:
        # One placeholder, such as "refused", may fill most of the column.
        repeated = self.counts.max() - 1 if len(self.counts) > _MAX_LIST_SIZE else 0
        return bool(len(self.counts) >= 0.8 * (self.counts.sum() - repeated))

    def has_more_values_than(self, count: int) -> bool:
        return len(self.counts) > count or self.is_nearly_unique()

    def is_text(self) -> bool:
        return self.matches_pattern(r".*[^\W\d_].*")

    def has_long_numbers(self) -> bool:
        return self.matches_pattern(r"(?!-?\d+\.\d+$)\D{0,5}(?:\d\D{0,3}){7,20}", 0.6)

    def contains_email(self) -> bool:
        return any(re.search(_EMAIL, value) for value in self.counts.index.tolist() if "@" in value)

    def has_addresses(self) -> bool:
        """Open answers to a question with the verb "address" are also unique, but they lack house numbers."""
        if not (self.is_text() and self.has_more_values_than(_MAX_SCALE_SIZE)):
            return False
        is_question = any(len(description.split()) > 3 for description in self.descriptions)
        return self.matches_pattern(r".*\d.*", 0.5) or (self.is_nearly_unique() and not is_question)

    def has_full_names(self) -> bool:
        values = self.counts.index[:_MAX_MATCHED_VALUES]
        is_capitalized = pd.Series([value.istitle() for value in values]).mean() >= 0.8
        return (
            len(values) > _MAX_LIST_SIZE
            and is_capitalized
            and self.is_nearly_unique()
            and self.matches_pattern(_FULL_NAME)
        )


@dataclass(frozen=True)
class _NamedRule:
    """A column is of `kind` if its name or label has one of `words`, and `accepts` holds for its values."""

    kind: str
    words: str
    accepts: Callable[[_ColumnProfile], bool]


_NAME_WORDS = "names?|nom|nombres?|nome|naam|namn|navn|nimi|nazwa"
_NAMED_RULES = (
    _NamedRule(
        "name",
        rf"^(?:{_NAME_WORDS})$|(?:first|last|full|given|family|middle|maiden|sur|fore|nick|user|f|l|resp"
        r"|respondent(?: s)?|contact|person|participant|child|spouse|your) ?name"
        r"|name (?:first|last|of (?:the )?respondent)"
        r"|(?:vor|nach|familien)name|prenom|nom de famille|apellidos?|nombre completo|sobrenome|apelido|cognome"
        r"|(?:voor|achter)naam|(?:for|efter|etter)na[mv]n|(?:etu|suku)nimi|imie|nazwisko|jmeno|prijmeni"
        r"|имя|фамилия|фио|姓名|氏名|名前|이름|성명|الاسم",
        lambda column: column.is_text() and column.has_more_values_than(_MAX_SCALE_SIZE),
    ),
    _NamedRule("name", rf"\w*name|{_NAME_WORDS}", lambda column: column.is_text() and column.is_nearly_unique()),
    _NamedRule(
        "phone number",
        r"\w*(?:phone|tele[fp]h?o+n|mobil)\w*|tel(?:no|nr|num)?|cell(?:no|num)?|fax|handy\w*|celular|cellulare|movil"
        r"|telemovel|portable|gsm|msisdn|whats ?app|tlf|puhelin\w*|contact (?:no|number)"
        r"|телефон\w*|\w*(?:电话|電話|手机|전화)\w*|\w*هاتف",
        _ColumnProfile.has_long_numbers,
    ),
    _NamedRule(
        "postal address",
        r"\w*add?ress?e?|addr|anschrift|direccion|domicilio|endereco|morada|indirizzo|osoite"
        r"|адрес|\w*(?:地址|住所|주소)|العنوان",
        _ColumnProfile.has_addresses,
    ),
    _NamedRule(
        "postal address",
        r"street|strasse|rue|calle|rua|straat|ulica|улица",
        lambda column: column.is_text() and column.has_more_values_than(_MAX_LIST_SIZE),
    ),
    _NamedRule(
        "postal code",
        r"post(?:al)? ?code|zip ?(?:code)?|plz|postleitzahl|cod(?:e|igo) postal|cep|postn(?:umme)?r|kod pocztowy",
        lambda column: column.has_more_values_than(_MAX_SCALE_SIZE) and column.matches_pattern(r"(?=.*\d)[\w -]{4,10}"),
    ),
    _NamedRule(
        "identity or account number",
        r"ssn|social security (?:no|number)|national (?:id|insurance)|nino|nhs (?:no|number)|passport\w*|tax id|id card"
        r"|licen[cs]e (?:no|number)|(?:account|card) (?:no|number)|iban|dni|nif|cpf|curp|bsn|pesel|cpr|personnummer"
        r"|codice fiscale|aadhaa?r|\w*versicherungsnummer|паспорт|снилс|身份证\w*",
        lambda column: column.matches_pattern(r"(?!-?\d+\.\d+$)(?=(?:\D*\d){6})[\w ./-]{8,42}", 0.6),
    ),
    _NamedRule(
        "date of birth",
        r"dob|birth ?(?:date|day)|date ?of ?birth|geburts(?:datum|tag)|naissance|nacimiento|nascimento|nascita"
        r"|geboortedatum|urodzenia|рождения|出生日期|生年月日",
        lambda column: column.matches_pattern(_FULL_DATE),
    ),
    _NamedRule(
        "coordinates",
        r"lat|lon|lng|long|\w*(?:lat|long)itud[eo]?|gps\w*|geopoint|breitengrad|langengrad",
        lambda column: (
            column.matches_pattern(r"-?\d{1,3}[.,]\d{3,}(?:[ ,;].*)?")
            and column.has_more_values_than(_MAX_LIST_SIZE)
            and not column.has_keyword("how long|long (?:term|run)|weights?|wt|wgt")
        ),
    ),
)
_CONTENT_PATTERNS = {
    "phone number": _FORMATTED_PHONE,
    "IP address": _IP_ADDRESS,
    "identity or account number": _ACCOUNT_NUMBER,
    "postal address": _STREET_ADDRESS,
}


def classify_identifier(frame: pd.DataFrame, name: str, *, is_case_id: bool = False) -> str | None:
    """Return the kind of direct identifier that the column `name` holds, or None.

    A case id is often a formatted number, so with `is_case_id` the format of its digits alone does not count.
    """
    column = _ColumnProfile(frame[name], get_codebook_entry(frame, name).get("label", ""))
    for rule in _NAMED_RULES:
        if column.has_keyword(rule.words) and len(column.counts) and rule.accepts(column):
            return rule.kind
    if column.column.dtype.kind in "biufmM" or not len(column.counts):
        return None
    if column.contains_email():
        return "e-mail address"
    if column.has_full_names():
        return "name"
    if is_case_id or not column.has_more_values_than(_MAX_SCALE_SIZE):
        return None
    return next((kind for kind, pattern in _CONTENT_PATTERNS.items() if column.matches_pattern(pattern)), None)
