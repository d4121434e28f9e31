"""A race: its settings and presets, the loaded models, the lanes and their clocks."""
