"""Makes up past calls and their incidents, for the demo and the benchmarks.

Only the demo's `migrate` runs this in the product. It is the one place that writes the tables of
other packages directly, because storing a million calls record by record would take hours.
"""
