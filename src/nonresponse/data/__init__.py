"""Files to frames, frames to arrays, and back."""
