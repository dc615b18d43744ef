"""Plans by what a step costs the device: its time, its memory and its shape."""
