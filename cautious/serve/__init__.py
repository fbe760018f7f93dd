"""`cautious serve`: a `Predictor` behind HTTP, with a review page. It needs the serve extra."""
