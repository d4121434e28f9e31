"""The Gradio page, the Space glue and the command line."""
