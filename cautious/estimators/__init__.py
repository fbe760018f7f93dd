"""The scikit-learn faces of a `Model`: each holds its settings and one model."""
