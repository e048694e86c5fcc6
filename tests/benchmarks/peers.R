# One R peer's whole run: `Rscript peers.R PEER FORMULA FAMILY CSV DRAWS SEED` prints JSON.

given <- as.list(setNames(commandArgs(TRUE), c("peer", "formula", "family", "csv", "draws", "seed")))
formula <- as.formula(given$formula)
data <- data.table::fread(given$csv, data.table = FALSE, stringsAsFactors = TRUE)

run_rstanarm <- function() {
  suppressMessages(library(rstanarm))
  settings <- list(
    formula, data = quote(data), chains = 4, cores = parallel::detectCores(), refresh = 0,
    iter = 2 * as.integer(given$draws), seed = as.integer(given$seed)
  )
  fit <- if (given$family == "polr") {
    data$y <- ordered(data$y)
    do.call(stan_polr, c(settings, list(prior = NULL)))
  } else {
    fitter <- if (grepl("|", given$formula, fixed = TRUE)) "stan_glmer" else "stan_glm"
    # rstanarm refuses QR for a single predictor.
    do.call(fitter, c(settings, list(family = get(given$family)(), QR = "x2" %in% names(data))))
  }
  draws <- as.array(fit)
  names <- grep("^b\\[", dimnames(draws)[[3]], value = TRUE, invert = TRUE)
  table <- sapply(names, simplify = FALSE, function(name) {
    own <- draws[, , name]
    if (grepl("^Sigma\\[.*:(.*),\\1\\]$", name, perl = TRUE)) own <- sqrt(own)
    list(
      mean = mean(own), sd = sd(own),
      ess_bulk = posterior::ess_bulk(own), r_hat = posterior::rhat(own)
    )
  })
  list(posterior = list(table = table))
}

run_lme4 <- function() {
  suppressMessages(library(lme4))
  answer <- function() {
    fit <<- if (given$family == "gaussian") {
      lmer(formula, data, REML = FALSE)
    } else {
      glmer(formula, data, family = given$family)
    }
    coef(summary(fit))
  }
  seconds <- replicate(2, system.time(answer())[["elapsed"]])
  list(first = seconds[1], again = seconds[2], loglik = as.numeric(logLik(fit)))
}

invisible(capture.output(result <- get(paste0("run_", given$peer))()))
cat(jsonlite::toJSON(result, auto_unbox = TRUE, digits = NA, na = "null"), "\n")
