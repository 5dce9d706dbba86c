"""What is run: generators, samplers, the study loop, its store and the built-in studies."""
