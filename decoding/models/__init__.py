"""Loading models and running them. Methods need only `Context`."""
