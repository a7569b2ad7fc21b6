"""Coverage with half-sample replicates and with merged cells, in samples of NHANES adults with simulated response.

python benchmarks/half_samples.py [SAMPLE_COUNT] [STUDY ...]
"""

import sys
from functools import partial
from typing import Any

import numpy as np
from followup import LOGIT, draw_sample
from repeated_samples import Trial, compute_weighted_means, print_studies

from populations import load_nhanes, simulate_response

CELLS = {"method": "cells", "min_cell_size": 20}


def draw_trial(design: str, settings: dict[str, Any], rng: np.random.Generator) -> Trial:
    population = load_nhanes()
    outcomes = population.people[population.outcomes]
    drawn = draw_sample(design, population.people, rng)
    sample = simulate_response(population, "simple: age, sex, race", drawn.rows, rng).assign(**drawn.design)
    common = {"response": "responded", "predictors": ["Age", "Gender", "Race1"], "replicates": 100}
    return Trial(
        sample,
        common | {name: name for name in drawn.design} | settings,
        truth=outcomes.iloc[drawn.population].mean(),
        complete=compute_weighted_means(outcomes.iloc[drawn.rows], drawn.design.get("base_weight")),
        comparisons={},
    )


STUDIES = {
    "clusters-brr": partial(draw_trial, "clusters", LOGIT | {"variance": "brr"}),
    "clusters-fay": partial(draw_trial, "clusters", LOGIT | {"variance": "fay"}),
    "half-brr": partial(draw_trial, "half", LOGIT | {"variance": "brr"}),
    "census-fay": partial(draw_trial, "census", LOGIT | {"variance": "fay"}),
    "cells-bootstrap": partial(draw_trial, "with replacement", CELLS),
    "cells-jackknife": partial(draw_trial, "clusters", CELLS | {"variance": "jackknife"}),
}

if __name__ == "__main__":
    print_studies(STUDIES, sys.argv[1:])
