"""MMSpeech's three streams, its stages and its batches. Internal: these names may change."""
