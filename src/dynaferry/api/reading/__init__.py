"""The result of `read`, which gives items as dicts, as Arrow and as data frames."""
