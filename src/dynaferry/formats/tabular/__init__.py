"""The code that CSV and Excel share, for headers, totals and the layout of columns."""
