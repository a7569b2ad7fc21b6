"""The `backtest` job."""
