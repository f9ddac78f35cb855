"""The least that gives a run's estimates: read its Parquet files with pandas, and print each question's median."""

import sys

import pandas as pd

samples = pd.read_parquet(f"{sys.argv[1]}/samples")
print(samples[samples.decoding == "sample"].groupby("question_id").value.median().to_json())
