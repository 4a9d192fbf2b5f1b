"""Forecasts: a table of series, validated from several origins and continued for `--horizon` periods."""
