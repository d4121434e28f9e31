"""The record of a race: its format, the figures that follow from it, and how older files open."""
