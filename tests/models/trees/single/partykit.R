# Writes partykit.json: python ../../../partykit_samples.py DIRECTORY; Rscript partykit.R DIRECTORY partykit.json
suppressMessages({library(partykit); library(jsonlite)})
arguments <- commandArgs(TRUE)
summarise <- function(tree, propensity, p_values) list(
  leaf_sizes = I(sort(as.vector(table(predict(tree, type = "node"))))),
  first_propensities = unname(head(propensity, 25)), root_p_values = as.list(p_values))
samples <- lapply(list.files(arguments[1], "csv$", full.names = TRUE), function(file) {
  d <- read.csv(file, stringsAsFactors = TRUE)
  regressors <- setdiff(strsplit(as.character(d$regressors[1]), ",")[[1]], "none")
  d$regressors <- NULL
  tree <- ctree(factor(y) ~ ., d)
  formula <- paste("y ~", paste(c(1, regressors), collapse = "+"), "|",
                   paste(setdiff(names(d), c("y", regressors)), collapse = "+"))
  mob <- glmtree(as.formula(formula), data = d, family = binomial)
  list(ctree = summarise(tree, predict(tree, type = "prob")[, 2], info_node(node_party(tree))$criterion["p.value", ]),
       mob = summarise(mob, predict(mob, d, type = "response"), info_node(node_party(mob))$test["p.value", ]))
})
write_json(list(partykit = as.character(packageVersion("partykit")), samples = samples), arguments[2],
           auto_unbox = TRUE, digits = I(10))
