"""Multiple imputation: filling in missing values, and pooling the fits."""
