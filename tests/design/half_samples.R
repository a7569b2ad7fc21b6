# Writes half_samples.json from a simulated file: Rscript half_samples.R
suppressMessages(library(survey))
set.seed(1)
data <- read.csv("inputs/domain_df.csv")
data$w <- data$w * (1 + (data$stratum * data$psu) %% 3)
data$psu_count <- 3 + data$stratum %% 5
declare <- function(data, ...) svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = data, ...)
# A mean is nonlinear, so its standard error depends on which PSU of a stratum comes first.
describe <- function(...) {
  design <- as.svrepdesign(declare(data), mse = TRUE, ...)
  mean_ses <- sapply(1:50, function(index) {
    shuffled <- data[sample(nrow(data)), ]
    shuffled$psu <- match(paste(shuffled$stratum, shuffled$psu), unique(paste(shuffled$stratum, shuffled$psu)))
    SE(svymean(~y, as.svrepdesign(declare(shuffled), mse = TRUE, ...)))
  })
  list(total = as.vector(SE(svytotal(~y, design))), mean_range = range(mean_ses), df = degf(design))
}
values <- list(
  brr = describe(type = "BRR"),
  fay = describe(type = "Fay", fay.rho = 0.3),
  fpc = list(total = as.vector(SE(svytotal(~y, declare(data, fpc = ~psu_count)))))
)
jsonlite::write_json(values, "half_samples.json", digits = 12, auto_unbox = TRUE)
