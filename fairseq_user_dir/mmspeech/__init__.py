"""MMSpeech (Zhou et al., 2022): the task, a reference model and its criterion."""
