# Writes reference.json from the simulated files beside it: Rscript reference.R
suppressMessages(library(survey))
domain <- svydesign(~psu, strata = ~stratum, weights = ~w, nest = TRUE, data = read.csv("domain_df.csv"))
small <- subset(domain, region == "small")
sizes <- svydesign(~1, strata = ~stratum, fpc = ~stratum_size, data = read.csv("fpc_without_weight.csv"))
income <- svydesign(~1, weights = ~w, data = read.csv("skewed_income.csv"))
jk1 <- svrepdesign(
  data = read.csv("calibrated_jk1.csv"), weights = ~weight, repweights = "^rep", type = "JK1", scale = 19 / 20, mse = TRUE
)
moments <- function(w, data) {
  mean <- weighted.mean(data$y, w)
  c(mean, sqrt(weighted.mean((data$y - mean)^2, w)), log(sum(w * data$y)))
}
jk1_moments <- withReplicates(jk1, moments)
jkn_moments <- withReplicates(as.svrepdesign(domain, type = "JKn", mse = TRUE), moments)
values <- list(
  jk1_moments = list(estimate = as.vector(coef(jk1_moments)), covariance = matrix(vcov(jk1_moments), 3)),
  jkn_moments = list(estimate = as.vector(coef(jkn_moments)), covariance = matrix(vcov(jkn_moments), 3)),
  domain_df = degf(small),
  domain_interval = as.vector(confint(svymean(~y, small), df = degf(small))),
  fpc_estimates = unname(c(coef(svymean(~y, sizes)), coef(svytotal(~y, sizes)))),
  fpc_standard_errors = c(SE(svymean(~y, sizes)), SE(svytotal(~y, sizes))),
  quantile_limits = unname(confint(svyquantile(~y, income, c(0.1, 0.5, 0.95)))),
  jk1_standard_error = as.vector(SE(svymean(~y, jk1)))
)
jsonlite::write_json(values, "reference.json", digits = 12, auto_unbox = TRUE, na = "null")
