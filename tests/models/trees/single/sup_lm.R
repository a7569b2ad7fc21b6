# Rscript sup_lm.R > sup_lm.csv, with strucchange 1.5-4 and partykit 1.2.27.
# The statistics at which R gives these p-values. Up to 40 parameters the two packages use the same approximation;
# beyond that only partykit has one, in a function that is local to its tree builder.
find_function <- function(expression, name) {
  if (!is.call(expression)) return(NULL)
  if (identical(expression[[1]], as.name("<-")) && identical(expression[[2]], as.name(name))) return(expression[[3]])
  Find(Negate(is.null), lapply(as.list(expression), find_function, name))
}
beta <- partykit:::mob_beta_suplm
compute_log_p <- eval(find_function(body(partykit:::mob_partynode), "logp.supLM"))
grid <- expand.grid(p_value = c(0.2, 0.05, 0.01, 0.001), trim = c(0.1, 0.2, 0.3, 0.4, 0.49),
                    parameter_count = c(1, 2, 3, 4, 5, 10, 20, 40, 41, 100, 500))
grid$statistic <- mapply(function(p_value, trim, count) {
  lambda <- ((1 - trim) / trim)^2
  statistic <- uniroot(function(x) compute_log_p(x, count, lambda) - log(p_value), c(count, 3 * count + 30), tol = 1e-9)$root
  if (count <= 40) stopifnot(abs(strucchange:::pvalue.Fstats(statistic, "supF", count, lambda) / p_value - 1) < 1e-4)
  round(statistic, 4)
}, grid$p_value, grid$trim, grid$parameter_count)
write.csv(grid, stdout(), row.names = FALSE, quote = FALSE)
