# Called by stepwise_data.py with a directory of data sets and the file to write.
library(MASS); library(splines)
arguments <- commandArgs(TRUE)
found <- function(m) list(terms = I(labels(terms(m))), aic = AIC(m))
out <- list()
for (file in list.files(arguments[1], full.names = TRUE)) {
  d <- read.csv(file, stringsAsFactors = TRUE)
  main <- reformulate(setdiff(names(d), "y"), "y")
  stages <- function(k, link = "logit") suppressWarnings({
    full <- eval(bquote(glm(.(main), binomial(.(link)), d)))
    first <- stepAIC(full, direction = "both", k = k, trace = 0)
    second <- stepAIC(first, scope = list(upper = ~ .^3, lower = ~1), k = k, trace = 0)
    list(main_effects = found(first), interactions = found(second))
  })
  name <- sub(".csv", "", basename(file), fixed = TRUE)
  out[[name]] <- list(aic = stages(2), bic = stages(log(nrow(d))))
  if (name == "mixed-0") {
    tight <- glm.control(1e-12)
    stated <- glm(y ~ a * x * b + log(z) * x + c + noise + b:c, binomial, d, control = tight)
    curved <- glm(y ~ a + ns(x, 4) + b + log(z) + c + noise + x:b, binomial, d, control = tight)
    out$probit <- stages(2, "probit")
    out$stated <- list(table = unname(coef(summary(stated))[, 1:2]), aic = AIC(stated), bic = BIC(stated),
      log_likelihood = c(logLik(stated)), null_deviance = stated$null.deviance, names = names(coef(stated)))
    out$spline <- list(aic = AIC(curved),
      scores = unname(predict(curved, transform(d[1:6, ], x = c(0, 30, 45, 55, 70, 100)), type = "response")))
    out$forward <- found(stepAIC(glm(y ~ 1, binomial, d), main, direction = "forward", trace = 0))
  }
}
jsonlite::write_json(out, arguments[2], auto_unbox = TRUE, digits = 8)
