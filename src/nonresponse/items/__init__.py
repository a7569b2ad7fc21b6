"""Item nonresponse: the adjustment of estimates for missing answers, and imputation."""
