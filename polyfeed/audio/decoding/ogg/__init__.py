"""Ogg: its pages, the streams in them, and a quick way to decode Opus."""
