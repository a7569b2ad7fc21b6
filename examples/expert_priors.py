from argparse import Namespace

from common import Job, print_table, run_example

import nonresponse as nr

COLUMNS = {"id": "id", "date": "date", "time": "hour", "result": "result", "predictors": "area,dwelling,access,age"}
COLUMNS |= {"period": "period", "complete": "interview", "ineligible": "vacant"}
COLUMNS |= {code: code for code in ("noncontact", "contact", "refusal", "appointment")}
EXTRA_OPTIONS = {
    "cases": "the case file that goes with your calls",
    "past": "the values of --period that give the historical prior",
    "replay": "the values of --period to replay",
    "experts": "returned questionnaires, or a table of answers",
    "baseline": "the percentage of calls that end in an interview, for a table of answers",
}


def main(options: Namespace, job: Job) -> None:
    """Coffey, West, Wagner and Elliott (2020): do experts improve daily predictions? The file has a row per call."""
    if options.file:
        if not (options.cases and options.period and options.past and options.replay):
            raise nr.InputError("A file of calls needs --cases, --period, --past and --replay.")
        calls = nr.read(options.file)
        cases = nr.read(options.cases)
        past_periods = options.past
        replay_periods = options.replay
        answers = {"experts": options.experts} if options.experts else {}
        baseline = options.baseline
    else:
        calls, cases = nr.simulate_fieldwork(400, 15, periods=2) if options.quick else nr.simulate_fieldwork(periods=13)
        past_periods = "1" if options.quick else "1..8"
        replay_periods = "2" if options.quick else "9..13"
        answers = {"experts": nr.simulate_experts(20), "wrong experts": nr.simulate_experts(20, scale=-1)}
        baseline = 24

    priors = {name: nr.prior_experts(source, baseline=baseline) for name, source in answers.items()}
    priors["history"] = nr.prior_history(calls, cases, only={job["period"]: past_periods}, **job)

    # The paper fixes the strength at 1, and targets each case's last attempt. By default the data set the strength.
    for name, rules in {"paper": {"strength": 1, "target": "last"}, "default": {}}.items():
        result = nr.backtest(calls, cases, only={job["period"]: replay_periods}, prior=priors, **rules | job)
        result.save(options.out / name)
        means = result.daily.groupby(["prior", "phase"], observed=True)[["bias", "rmse", "log_loss"]].mean()
        print_table(f"Which prior helps, and when? ({name} rules)", means.unstack(), 4)


if __name__ == "__main__":
    run_example(main, COLUMNS, **EXTRA_OPTIONS)
