# The seven designs as a plain loop over glm.fit.
# r_designs.csv is study(d$x, d$y, c(30, 150), 2000), for the frame d of test_study.py.
study <- function(x, y, sizes, samples) {
  X <- cbind(1, x)
  band <- cut(x, quantile(x, 0:4 / 4), include.lowest = TRUE)
  truth <- glm.fit(X, y, family = binomial())$coefficients
  everyone <- split(seq_along(y), band)
  by_outcome <- lapply(0:1, function(value) split(which(y == value), band[y == value]))
  pick <- function(cells, n, rule) {
    shares <- if (rule == "equal") rep(1, length(cells)) else lengths(cells)
    taken <- diff(floor(c(0, cumsum(n * shares / sum(shares))) + runif(1)))
    unlist(Map(function(cell, k) cell[sample.int(length(cell), k, useHash = TRUE)], cells, taken), use.names = FALSE)
  }
  draw <- function(words, n) {
    if (words[1] == "srs") return(sample.int(length(y), n, useHash = TRUE))
    if (words[1] == "stratified") return(pick(everyone, n, words[2]))
    ones <- round(n * if (words[2] == "equal") 0.5 else prevalence)
    c(pick(by_outcome[[1]], n - ones, words[3]), pick(by_outcome[[2]], ones, words[3]))
  }
  prevalence <- mean(y)
  rules <- c("equal", "proportional")
  designs <- c("srs", paste0("stratified-", rules), paste("choice", rep(rules, each = 2), rules, sep = "-"))
  set.seed(1)
  logit <- binomial()
  found <- NULL
  for (design in designs) for (n in sizes) {
    words <- strsplit(design, "-")[[1]]
    fits <- replicate(samples, {
      rows <- draw(words, n)
      one <- X[rows, 2][y[rows] == 1]
      zero <- X[rows, 2][y[rows] == 0]
      overlap <- length(one) && length(zero) && max(one) > min(zero) && max(zero) > min(one)
      if (overlap) suppressWarnings(glm.fit(X[rows, ], y[rows], family = logit))$coefficients else c(NA, NA)
    })
    found <- rbind(found, data.frame(
      design, size = n, coefficient = c("intercept", "slope"), bias = round(rowMeans(fits, na.rm = TRUE) - truth, 4),
      se = round(apply(fits, 1, sd, na.rm = TRUE), 4), feasible_percent = 100 * mean(!is.na(fits[1, ]))
    ))
  }
  found
}
