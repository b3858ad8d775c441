"""What CSV and Excel share: headers, totals and the layout of columns."""
