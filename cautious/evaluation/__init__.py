"""How a model did on a batch: figures, plots and the report."""
