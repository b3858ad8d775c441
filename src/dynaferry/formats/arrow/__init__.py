"""Items as Arrow columns and back, a batch at a time: the layer under Parquet and data frames."""
