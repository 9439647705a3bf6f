"""The example of the README: print a summary, and save the diagnostic plots."""

from linstat import datasets, ols

fit = ols("body_mass_g ~ flipper_length_mm + species", datasets.load("penguins")).fit()
print(fit.summary())
fit.plot_diagnostics().savefig("diagnostics.png")
print("\nSaved diagnostics.png")
