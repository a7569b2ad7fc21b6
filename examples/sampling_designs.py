from argparse import Namespace

from common import Job, print_table, run_example

import nonresponse as nr

COLUMNS = {"response": None, "respondent": None, "predictors": None, "strata": None}
# The paper's hard cases: a strong effect on a rare outcome, with a narrow and a wide x.
POPULATIONS = {"odds_ratio": 0.223, "prevalence": 0.1, "x_mean": "6,50", "x_sd": "1,10"}


def main(options: Namespace, job: Job) -> None:
    """Senaweera, Haddela and Dharmarathne (2021): which design estimates a logit best? The file is a whole frame."""
    frame = nr.read(options.file) if options.file else None
    defaults: Job = {} if options.file else dict(POPULATIONS)
    if options.quick:
        defaults |= {"sizes": "30,300", "samples": 100}
    study = nr.simulate_designs(frame, **defaults | job)
    study.save(options.out)

    for values, rows in study.results.groupby(study.keys):
        print("\nPopulation:", ", ".join(f"{key} {value:g}" for key, value in zip(study.keys, values, strict=True)))
        for size in sorted({rows["size"].min(), rows["size"].max()}):
            plain = rows[(rows["estimator"] == "plain") & (rows["size"] == size)]
            table = plain.pivot(index="design", columns="coefficient", values=["bias", "se"])
            table["feasible", "%"] = plain.groupby("design")["feasible_percent"].min()
            print_table(f"How does the paper's plain logit do with {size} units?", table, 2)
        intercepts = rows[(rows["coefficient"] == "intercept") & (rows["size"] == size)]
        bias = intercepts.pivot(index="design", columns="estimator", values="bias")
        print_table(f"Is the intercept's bias the design's fault, or the estimator's? ({size} units)", bias, 2)


if __name__ == "__main__":
    run_example(main, COLUMNS)
