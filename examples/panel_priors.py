from argparse import Namespace

from common import Job, print_table, run_example

import nonresponse as nr

COLUMNS = {
    "id": "id",
    "wave": "wave",
    "response": "responded",
    "predictors": "sex,age,income",
    "household": "household",
}
PAPER_OPTIONS = {"history": "none", "prior_covariance": "diagonal"}
# Only the updating is of interest here, so the job's other parts are kept small.
FAST_OPTIONS = {"models": "logit", "training": "last", "model": "logit", "replicates": 0}


def main(options: Namespace, job: Job) -> None:
    """Kibuchi and others: is one wave a useful prior for the next? The file has a row per person and wave."""
    size, waves = (1000, 3) if options.quick else (20_000, 5)
    data = nr.read(options.file) if options.file else nr.simulate_panel(int(options.people or size), waves)
    fast_options = FAST_OPTIONS | ({"prior_subsamples": 0, "variance_multipliers": "1,10"} if options.quick else {})

    for name, rules in {"paper": PAPER_OPTIONS, "default": {}}.items():
        result = nr.panel(data, **fast_options | rules | job)
        result.save(options.out / name)
        fits = result.updating_fits.query("share == 1").pivot(index="wave", columns="multiplier", values="waic_change")
        print_table(f"How does the prior change WAIC, by its variance's multiplier? ({name} rules)", fits, 1)
        holdout = result.updating_holdout.query("rule == 'one half' and model in ['vague', 'chosen by WAIC']")
        scores = holdout.pivot(index="wave", columns="model", values=["auc_roc", "log_loss", "sensitivity"])
        print_table("Does it predict held-out cases better?", scores, 4)
        print(result.updating.verdict)


if __name__ == "__main__":
    run_example(main, COLUMNS, people="the size of the simulated panel")
