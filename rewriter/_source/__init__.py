"""The source model as one graph, whatever its format. A front end makes it, and knows nothing of the later stages."""
