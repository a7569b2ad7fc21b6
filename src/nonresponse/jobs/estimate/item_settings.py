"""Settings for missing answers."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator

from nonresponse._runtime.messages import format_suggestion
from nonresponse._runtime.settings import NamedValues, UniqueStrings, declare_option
from nonresponse.data.settings import ColumnSettings

ITEMS_PANEL = "Missing answers"


def _validate_column_names(universe: dict[str, object]) -> dict[str, object]:
    if not all(isinstance(name, str) for name in universe.values()):
        raise ValueError("give each outcome the name of one column")
    return universe


UniverseOption = Annotated[
    Annotated[NamedValues, AfterValidator(_validate_column_names)],
    declare_option(ITEMS_PANEL, "OUTCOME=COL", "A 0/1 column of who was asked the outcome; repeatable."),
]


def check_universe_names(names: Iterable[str], outcomes: Sequence[str]) -> None:
    """Raise `ValueError` unless each of the `names` in --universe is one of `outcomes`."""
    keys = {outcome.strip().casefold() for outcome in outcomes}
    for name in names:
        if name.strip().casefold() not in keys:
            raise ValueError(f"--universe names '{name}', which is no outcome. {format_suggestion(name, outcomes)}")


class ItemSettings(ColumnSettings):
    """How estimates treat missing answers."""

    item_nonresponse: Annotated[
        Literal["exclude", "adjust"] | None,
        declare_option(
            ITEMS_PANEL,
            "exclude|adjust",
            "Estimate from those who answered, or weight them to all who were asked. Without it, a total with missing "
            "answers is left empty.",
        ),
    ] = None
    item_predictors: Annotated[
        UniqueStrings,
        declare_option(
            ITEMS_PANEL,
            "COLS",
            "Variables that 'adjust' uses, which may include other answers, or none. By default the weights' "
            "predictors.",
        ),
    ] = []
    universe: UniverseOption = {}

    @property
    def item_predictor_names(self) -> list[str]:
        return self.item_predictors or getattr(self, "predictors", [])

    def check_item_options(self, outcomes: Sequence[str], ratios: Sequence[str]) -> None:
        """Raise `ValueError` for an option that does not apply to these `outcomes` and `ratios`."""
        if self.item_nonresponse and not (outcomes or ratios):
            raise ValueError("--item-nonresponse applies to --outcomes and --ratios, but none are named.")
        if self.item_predictors and self.item_nonresponse != "adjust":
            raise ValueError("--item-predictors applies only with --item-nonresponse adjust.")
        # A column name may itself hold a slash, so any slash may be the one that divides a ratio.
        slashes = [(ratio, index) for ratio in ratios for index, character in enumerate(ratio) if character == "/"]
        terms = [term for ratio, index in slashes for term in (ratio[:index], ratio[index + 1 :])]
        check_universe_names(self.universe, [*outcomes, *terms])
