# Writes reference.json, the figures that test_against_r.py compares with. From the root:
#   python -m tests.regression.test_against_r FOLDER && Rscript tests/regression/reference.R FOLDER
suppressMessages({ library(splines); library(ordinal); library(survey); library(rms) })
folder <- commandArgs(TRUE)[1]
votes <- read.csv(file.path(folder, "votes.csv"))
diabetes <- read.csv(file.path(folder, "diabetes.csv"))
votes$party <- ordered(votes$PID)
figures <- function(estimate, sd, terms) list(estimate = unname(estimate[terms]), sd = unname(sd[terms]))
of_fit <- function(fit, terms) figures(coef(fit), sqrt(diag(vcov(fit))), terms)
out <- list()

fit <- clm(party ~ I(TVnews > 3) + ns(age, knots = c(35, 55)) + educ + offset(selfLR), data = votes)
chances <- function(rows) predict(fit, rows[names(rows) != "party"])$fit
at_least <- function(news) rev(cumsum(rev(colMeans(chances(transform(votes, TVnews = news))))))[-1]
out$terms <- c(of_fit(fit, c("I(TVnews > 3)TRUE", "educ")), list(
  proba = unname(chances(votes[1:5, ])), before = unname(at_least(0)), after = unname(at_least(7))))

options(survey.lonely.psu = "adjust")
fit <- svyolr(party ~ selfLR + educ + urban, svydesign(~unit, strata = ~stratum, weights = ~weight, nest = TRUE, data = votes))
out$strata <- of_fit(fit, TRUE)
design <- svydesign(~1, strata = ~stratum, weights = ~weight, data = votes)
out$domain <- of_fit(svyolr(party ~ selfLR + educ + urban, subset(design, age > 40)), TRUE)

terms <- c("bmi", "bp", "sex")
fit <- orm(progression ~ bmi + bp + sex, data = diabetes)
score <- predict(fit, diabetes[1:5, ])
out$continuous <- c(of_fit(fit, terms), list(
  mean = as.numeric(Mean(fit)(score)), median = as.numeric(Quantile(fit)(0.5, score)),
  above = as.numeric(ExProb(fit)(score, y = 200.5))))
# Without a further package, orm takes only outcomes that lie strictly above a value.
fit <- orm(Ocens(-high, -low) ~ bmi + bp + sex, data = diabetes)
out$limits <- figures(-coef(fit), sqrt(diag(vcov(fit))), terms)
fit <- orm(Ocens(ifelse(low < high, low - 0.5, low), ifelse(low < high, Inf, high)) ~ selfLR + educ, data = votes)
out$ranges <- of_fit(fit, c("selfLR", "educ"))

# The cut points get a wide prior, since the default of brms would shrink an uncentred mo().
priors <- c(
  brms::set_prior("normal(0, 0.02)", coef = "TVnews"), brms::set_prior("normal(0, 0.8333)", coef = "moselfLR"),
  brms::set_prior("normal(0, 100)", class = "Intercept"))
fit <- brms::brm(party ~ TVnews + mo(selfLR), votes, brms::cumulative(), priors, chains = 2, iter = 4000, seed = 1, refresh = 0)
draws <- as.matrix(fit)
steps <- t(apply(draws[, grep("^simo", colnames(draws))], 1, cumsum)) * 6 * draws[, "bsp_moselfLR"]
draws <- cbind(draws[, "b_TVnews"], steps)
out$priors <- figures(colMeans(draws), apply(draws, 2, sd), TRUE)

packages <- c("ordinal", "survey", "rms", "brms")
out$versions <- as.list(sapply(packages, function(name) as.character(packageVersion(name))))
jsonlite::write_json(out, "tests/regression/reference.json", digits = 5, auto_unbox = TRUE, pretty = TRUE)
