"""One model as several aggregators, each with a share of the rows."""
