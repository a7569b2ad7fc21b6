# Makes test_bart_reference.json from the two files that the first command writes:
#   PYTHONPATH=tests python tests/models/trees/bart/test_bart.py DIRECTORY
#   Rscript tests/models/trees/bart/test_bart_reference.R DIRECTORY > tests/models/trees/bart/test_bart_reference.json
# Of NHIS, only every tenth case's posterior mean is kept.
means <- function(name, every) {
  d <- read.csv(file.path(commandArgs(TRUE)[1], paste0(name, ".csv")), stringsAsFactors = TRUE)
  set.seed(1)
  fit <- dbarts::bart(d[names(d) != "resp"], d$resp, ntree = 50, k = 2, base = 0.95, power = 2, nskip = 500,
                      ndpost = 2000, keepevery = 4, nchain = 4, verbose = FALSE)
  p <- colMeans(pnorm(fit$yhat.train))[seq(1, nrow(d), every)]
  sprintf('"%s": [%s]', name, paste(round(p, 3), collapse = ","))
}
cat(sprintf('{"dbarts": "%s",\n%s,\n%s}\n', packageVersion("dbarts"), means("simulated", 1), means("nhis", 10)))
