"""The settings of the sequential Bayesian updating."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from nonresponse._runtime.settings import Settings, declare_option, to_list

UPDATING = "Priors from earlier waves"
FRAMES = ("updating_selection", "updating_fits", "updating_holdout", "updating_conflict", "updating_coefficients")

_AS_LIST = BeforeValidator(to_list)


class UpdatingSettings(Settings):
    """The settings of `panel` that control the Bayesian updating."""

    updating: Annotated[
        Literal["on", "off"],
        BeforeValidator(
            lambda value: ("off", "on")[value] if isinstance(value, bool) else value,
            json_schema_input_type=Literal["on", "off"] | bool,
        ),
        declare_option(UPDATING, "on|off", "Whether to test each wave's posterior as the next wave's prior."),
    ] = "on"
    variance_multipliers: Annotated[
        list[Annotated[float, Field(ge=1e-3, le=1e6)]],
        _AS_LIST,
        declare_option(
            UPDATING, "NUMBERS", "What the prior's variances are multiplied by; WAIC picks one.", min_length=1
        ),
    ] = [0.1, 1.0, 2.0, 5.0, 10.0, 100.0]
    prior_subsamples: Annotated[
        list[Annotated[float, Field(ge=0, lt=1)]],
        _AS_LIST,
        declare_option(
            UPDATING, "SHARES", "Also try priors from these shares of the last wave; 0 for none.", min_length=1
        ),
    ] = [0.02, 0.05, 0.1]
    prior_covariance: Annotated[
        Literal["full", "diagonal"],
        declare_option(UPDATING, "NAME", "full, or diagonal to drop the prior's correlations."),
    ] = "full"
    vague_sd: Annotated[
        float, declare_option(UPDATING, "SD", "The vague prior's standard deviation, in log-odds.", ge=0.01, le=1000)
    ] = 100.0
    select_by: Annotated[
        Literal["aic", "waic", "none"],
        declare_option(
            UPDATING, "NAME", "The criterion of the forward selection: aic, waic, or none to keep all variables."
        ),
    ] = "aic"
    long_calls: Annotated[
        int | None, declare_option(UPDATING, "N", "Model a sequence of more than N calls, in place of dropout.", ge=1)
    ] = None
