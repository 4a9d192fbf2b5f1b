"""Forecasting methods. Each takes a panel and a target's history, and gives a matrix of series by steps."""
