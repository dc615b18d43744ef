"""Fast, repeatable data loading for multi-task speech pretraining."""
