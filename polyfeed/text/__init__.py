"""From transcripts to token and phone ids, and error rates. Internal: these names may change."""
