# Writes calibrate.csv from the simulated members.csv: Rscript calibrate.R
suppressMessages(library(survey))
members <- read.csv("members.csv")
sums <- rowsum(with(members, cbind(
  persons = 1, male = sex == "male", child = group == "child", senior = group == "senior", age = age
)), members$household)
households <- cbind(members[!duplicated(members$household), c("household", "w", "tenure", "spending")], sums)
design <- svydesign(~1, weights = ~w, data = households)
persons <- c(persons = 2100, male = 1020, child = 400, senior = 660, age = 94500)
both <- c(`(Intercept)` = 920, tenurerents = 300, spending = 1700000, persons)
formulas <- list(
  both = ~ tenure + spending + persons + male + child + senior + age,
  persons = ~ 0 + persons + male + child + senior + age
)
result <- households["household"]
for (units in names(formulas)) for (method in c("raking", "linear", "logit")) {
  bounds <- if (method == "logit") c(0.5, 1.8) else c(-Inf, Inf)
  calibrated <- calibrate(design, formulas[[units]], get(units), calfun = method, bounds = bounds, epsilon = 1e-12)
  result[[paste(units, method, sep = "_")]] <- signif(weights(calibrated), 12)
}
write.csv(result, "calibrate.csv", row.names = FALSE)

jackknife <- as.svrepdesign(design, "JK1", mse = TRUE)
jackknife <- calibrate(jackknife, formulas$both, both, calfun = "raking", epsilon = 1e-12, compress = FALSE)
jackknife <- update(jackknife, health = rowsum(members$health, members$household)[, 1])
for (x in list(svyratio(~health, ~persons, jackknife), svymean(~health, jackknife))) print(c(coef(x), SE(x)), 12)
