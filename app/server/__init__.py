"""The web server: it loads the models, queues the races and streams them."""
