import subprocess
import sys

import nonresponse as nr

from support import run_weighting

LIGHT_JOBS = """
import sys
import scipy.sparse, scipy.special
# Those two import scipy.linalg themselves.
preloaded = set(sys.modules)
import nonresponse as nr
data = nr.read("sample.csv")
levels = ["a", "b"] * 3
table = data.head(6).assign(variable="v", level=levels)[["variable", "level"]]
nr.estimate("weights", data, outcomes="y").save("estimates")
nr.questionnaire(data, predictors="age,sex", baseline=24).save("questionnaire")
nr.prior_experts(table.assign(expert=list("xxyyzz"), rate=range(20, 26)), baseline=24).save("experts")
nr.prior_literature(table.assign(study=list("xxyyzz"), reference="c", coefficient=0.1, se=0.2)).save("literature")
print(*nr.sample(data, size=50, strata="sex", seed=1).sample["age"])
heavy = {"sklearn", "numba", "scipy.stats", "scipy.linalg", "scipy.optimize", "matplotlib"}
print(*heavy & sys.modules.keys() - preloaded)
"""
DEFAULT_JOB = """
import sys
import nonresponse as nr
nr.weight(nr.read("sample.csv"), response="resp", predictors="age,sex", outcomes="y", replicates=2).save("weights")
print(*{"clevercsv", "matplotlib", "scipy.stats", "sklearn.metrics"} & sys.modules.keys())
"""


def test_jobs_without_a_model_load_nothing_heavy(data, sample_file):
    run_weighting(data, method="cells").save(sample_file.parent / "weights")
    process = subprocess.run([sys.executable, "-c", LIGHT_JOBS], cwd=sample_file.parent, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    drawn, loaded = process.stdout.splitlines()
    assert not loaded
    # Here numba is loaded, so this draw is the compiled one.
    assert drawn.split() == [*map(str, nr.sample(data, size=50, strata="sex", seed=1).sample["age"])]


def test_default_weighting_loads_no_library_that_it_does_not_use(sample_file):
    process = subprocess.run(
        [sys.executable, "-c", DEFAULT_JOB], cwd=sample_file.parent, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert not process.stdout.strip()
