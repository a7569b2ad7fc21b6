"""The nonresponse bias analysis: every table of the weighting report, as a data frame."""
