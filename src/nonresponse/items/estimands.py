"""Attach a fitted item adjustment to each estimand that needs one."""

from dataclasses import replace

from nonresponse._runtime.parallel import run_tasks
from nonresponse.design.replicate_weights import ReplicateWeights
from nonresponse.estimation.item_response import ItemResponse, RespondentDesign
from nonresponse.estimation.plan import EstimandSpec
from nonresponse.findings import Findings


def fit_item_adjustments(
    estimands: list[EstimandSpec],
    weights: ReplicateWeights,
    jobs: int | None,
    findings: Findings,
    design: RespondentDesign | None = None,
) -> list[EstimandSpec]:
    """Return `estimands`, with the adjustments that --item-nonresponse adjust requests fitted to `weights`."""
    items = [item for item in dict.fromkeys(estimand.item for estimand in estimands) if item.model_inputs]
    if not items:
        return estimands
    # Imported here, so that estimates without an adjustment do not wait for numba.
    from nonresponse.items.adjustment import FittedItemAdjustment
    from nonresponse.items.response_variance import compute_omitted_variance_shares

    omitted_shares = compute_omitted_variance_shares(weights)

    def fit_item(item: ItemResponse) -> FittedItemAdjustment:
        return FittedItemAdjustment(item, weights, design or RespondentDesign(), omitted_shares, jobs)

    # A single item's folds run in parallel instead.
    adjustments = run_tasks(fit_item, items, jobs, "Adjusting items") if len(items) > 1 else map(fit_item, items)
    fitted_items = {}
    for item, adjustment in zip(items, adjustments, strict=True):
        fitted_items[item] = replace(item, adjustment=adjustment)
        findings.add_all(adjustment.findings)
    return [replace(estimand, item=fitted_items.get(estimand.item, estimand.item)) for estimand in estimands]
