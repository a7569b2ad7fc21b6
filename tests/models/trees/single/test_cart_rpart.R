# Makes test_cart_rpart.json. `python tests/models/trees/single/test_cart_rpart.py` writes the data sets and runs this.
library(rpart)
a <- commandArgs(TRUE)
d <- read.csv(a[1], stringsAsFactors = TRUE)
w <- d$w; fold <- d$fold; d$w <- d$fold <- NULL
# Without surrogates, a held-out case stays in a node that has not seen its level.
fit <- rpart(y ~ ., d, weights = w, method = a[2], cp = as.numeric(a[3]), xval = fold,
             maxcompete = 0, maxsurrogate = 0, usesurrogate = 0)
leaf <- match(fit$where, unique(fit$where))
cat(jsonlite::toJSON(list(
  table = unname(fit$cptable), sizes = tabulate(leaf), row_sums = as.vector(rowsum(seq_along(leaf), leaf))
), digits = I(9)))
